//! The operations to choose from. They work on few keys, so that they meet often.

use proptest::{prelude::*, sample::select};

pub(super) const NAMES: [&str; 3] = ["a", "ab", "b"];

/// Two groups and the plain keys of one namespace, and the plain keys of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Area {
    Keys,
    GroupA,
    GroupAb,
    OtherNamespace,
}

pub(super) const AREAS: [Area; 4] = [Area::Keys, Area::GroupA, Area::GroupAb, Area::OtherNamespace];

pub(super) type Key = (Area, &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Hour,
    /// Ends at the next [`Step::Wait`].
    Brief,
    Forever,
    Keep,
    Past,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum If {
    Always,
    Absent,
    Present,
    /// The last version seen at the key, whether or not it is still there.
    LastVersion,
    /// The version seen before that.
    OlderVersion,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Read(Key),
    Put(Key, &'static str, Life, If),
    Delete(Key, If),
    Touch(Key, Life),
    Increment(Key, i64, Life),
    Take(Key),
    List(Area),
    Clear(Area),
    Wait,
    /// The number tells two owners of one lock apart.
    Acquire(usize, Life),
    Renew(usize),
    Release(usize),
}

pub(super) fn any() -> impl Strategy<Value = Step> {
    let area =
        || prop_oneof![4 => Just(Area::Keys), 2 => Just(Area::GroupA), 2 => select(&AREAS[..])];
    let key = || (area(), prop_oneof![Just(NAMES[0]), select(&NAMES[..])]);
    let life = || {
        select(&[Life::Hour, Life::Brief, Life::Brief, Life::Forever, Life::Keep, Life::Past][..])
    };
    let condition =
        || select(&[If::Always, If::Absent, If::Present, If::LastVersion, If::OlderVersion][..]);
    let value = select(&["1", "", "-7", "text", "007", "9223372036854775807"][..]);
    prop_oneof![
        8 => key().prop_map(Step::Read),
        24 => (key(), value, life(), condition()).prop_map(|(k, v, l, c)| Step::Put(k, v, l, c)),
        4 => (key(), condition()).prop_map(|(key, condition)| Step::Delete(key, condition)),
        6 => (key(), life()).prop_map(|(key, life)| Step::Touch(key, life)),
        6 => (key(), -2..3_i64, life()).prop_map(|(key, by, life)| Step::Increment(key, by, life)),
        2 => key().prop_map(Step::Take),
        2 => area().prop_map(Step::List),
        1 => area().prop_map(Step::Clear),
        6 => Just(Step::Wait),
        3 => (0..2_usize, select(&[Life::Hour, Life::Brief][..])).prop_map(|(o, l)| Step::Acquire(o, l)),
        1 => (0..2_usize).prop_map(Step::Renew),
        2 => (0..2_usize).prop_map(Step::Release),
    ]
}
