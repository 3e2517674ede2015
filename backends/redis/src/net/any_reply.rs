//! Replies of every shape, for the property tests of whatever reads one.

use proptest::{collection::vec, prelude::*};
use redis::Value;

pub(crate) fn any_reply() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Nil),
        Just(Value::Okay),
        prop_oneof![0..20_000_i64, any::<i64>()].prop_map(Value::Int),
        vec(any::<u8>(), 0..40).prop_map(Value::BulkString),
    ];
    leaf.prop_recursive(3, 32, 4, |inner| vec(inner, 0..4).prop_map(Value::Array))
}
