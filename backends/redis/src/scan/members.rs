use kvbag_core::{
    ErrorKind, Result,
    store::{
        Address, Cursor, Listed, MemberRange, Page, ScanOptions, ScanTarget, Space,
        kit::{Lane, prefix_end},
    },
};
use redis::Value;

use super::{Position, keyspace, listed};
use crate::{
    RedisStore,
    keys::Kind,
    net::{Access, Request, unexpected_reply},
    operations::string,
    record, scripts,
};

/// A cursor is this byte and the last name examined.
const CURSOR_FORMAT: &[u8] = b"m";

const NO_INDEX: i64 = 0;

type Name = Vec<u8>;

struct Reply {
    resume_after: Option<Name>,
    members: Vec<(Name, Option<Vec<u8>>)>,
}

/// The names that a page is taken from, as `ZRANGE … BYLEX` takes them.
struct Span {
    lower: Vec<u8>,
    upper: Vec<u8>,
    is_reverse: bool,
}

/// What a group's index gives.
enum Indexed {
    Page(Page),
    Absent,
    /// Its two sets disagree, as after an eviction.
    Damaged,
}

/// Lists a group by its index. Where eviction has damaged that, it walks the records instead.
pub(crate) async fn members(
    store: &RedisStore,
    namespace: &str,
    group: &[u8],
    options: &ScanOptions,
) -> Result<Page> {
    let target = ScanTarget::Entries { namespace, space: Space::Group(group) };
    if options.cursor().is_some_and(|cursor| Position::from_cursor(cursor).is_ok()) {
        return keyspace(store, target, options).await;
    }
    let upper = upper_bound(prefix_end(options.prefix()).as_deref());
    let span = Span { lower: lower_bound(options)?, upper, is_reverse: false };
    let cursor_after = |name: &[u8]| Cursor::new([CURSOR_FORMAT, name].concat());
    match read_index(store, namespace, group, span, options, cursor_after).await? {
        Indexed::Page(page) => Ok(page),
        // An index that was evicted whole looks like that of an empty group.
        Indexed::Absent if !options.includes_undeclared() => Ok(Page::default()),
        Indexed::Absent | Indexed::Damaged => {
            keyspace(store, target, &options.clone().with_cursor(None)).await
        }
    }
}

/// Lists a range of a group. Only the index has the order, so nothing can stand in for it.
pub(crate) async fn range(store: &RedisStore, range: &MemberRange<'_>) -> Result<Page> {
    let (lower, upper) = ([b"[", range.start()].concat(), upper_bound(range.end()));
    let span = Span { lower, upper, is_reverse: range.is_reverse() };
    let (namespace, group) = (range.namespace(), range.group());
    let cursor_after = |name: &[u8]| range.cursor_after(name);
    match read_index(store, namespace, group, span, range.options(), cursor_after).await? {
        Indexed::Page(page) => Ok(page),
        Indexed::Absent => Ok(Page::default()),
        Indexed::Damaged => Err(ErrorKind::Corrupt.because(
            "the group's index is damaged, so its members have no order: \
             scan them, and write each again",
        )),
    }
}

async fn read_index(
    store: &RedisStore,
    namespace: &str,
    group: &[u8],
    Span { lower, upper, is_reverse }: Span,
    options: &ScanOptions,
    cursor_after: impl Fn(&[u8]) -> Cursor,
) -> Result<Indexed> {
    let space = Space::Group(group);
    let key = |kind| store.operations.keys.of_group(kind, namespace, group);
    let mut request =
        Request::script(&scripts::MEMBERS, &[Kind::Names, Kind::Deadlines].map(key), 0);
    request.lane = Lane::of(namespace, space);
    let budget = if options.is_names_only() { 0 } else { Page::VALUE_BUDGET };
    let (first, last) = if is_reverse { (upper, lower) } else { (lower, upper) };
    request.command.arg(first).arg(last).arg(options.limit()).arg(budget).arg(key(Kind::Record));
    request.command.arg(is_reverse.then_some("REV"));
    let reply = match store.router.send(&request).await? {
        Value::Int(NO_INDEX) => return Ok(Indexed::Absent),
        Value::Int(_) => return Ok(Indexed::Damaged),
        reply => Reply::read(reply),
    };
    let Reply { mut resume_after, members } =
        reply.ok_or_else(|| unexpected_reply(Access::Read))?;

    let mut page = Page::default();
    for (name, record) in members {
        if page.is_full(options) {
            resume_after = page.items().last().map(|item| item.name().to_vec());
            break;
        }
        let Ok(address) = Address::new(namespace, space, &name) else { continue };
        let entry = match record.map(record::entry) {
            _ if options.is_names_only() => {
                page.push(Listed::name_only(name.into()));
                continue;
            }
            Some(Ok(entry)) => Ok(Some(entry)),
            // A plain read follows a moving slot, and names a corrupt record.
            _ => store.read_undeclared(&[address]).await.pop().unwrap_or(Ok(None)),
        };
        listed(name, entry)?.into_iter().for_each(|item| page.push(item));
    }
    Ok(Indexed::Page(page.with_next(resume_after.as_deref().map(cursor_after))))
}

impl Reply {
    fn read(reply: Value) -> Option<Self> {
        let pair = |value: Value| <[Value; 2]>::try_from(value.into_sequence().ok()?).ok();
        let bytes = |value| string(value, Access::Read).ok();
        let member = |member| {
            let [name, record] = pair(member)?;
            Some((bytes(name)??, bytes(record)?))
        };
        let [resume_after, members] = pair(reply)?;
        let members =
            members.into_sequence().ok()?.into_iter().map(member).collect::<Option<_>>()?;
        Some(Self { resume_after: bytes(resume_after)?, members })
    }
}

fn lower_bound(options: &ScanOptions) -> Result<Vec<u8>> {
    let after = options.cursor().map(|cursor| cursor.as_bytes().strip_prefix(CURSOR_FORMAT));
    match after {
        None => Ok([b"[", options.prefix()].concat()),
        Some(Some(name)) if name.starts_with(options.prefix()) => Ok([b"(", name].concat()),
        Some(_) => Err(Cursor::malformed()),
    }
}

fn upper_bound(end: Option<&[u8]>) -> Vec<u8> {
    end.map_or_else(|| b"+".to_vec(), |end| [b"(", end].concat())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::net::any_reply;

    #[test]
    fn a_saved_cursor_is_read_whole() {
        let options = ScanOptions::default().with_cursor(Cursor::new("mbob"));
        assert_eq!(lower_bound(&options).unwrap(), b"(bob");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_page_is_read_whole_or_refused(after in any_reply(), members in vec(any_reply(), 0..3)) {
            let count = members.len();
            let reply = Reply::read(Value::Array(vec![after, Value::Array(members)]));
            prop_assert!(reply.is_none_or(|reply| reply.members.len() == count));
        }

        #[test]
        fn no_cursor_leads_outside_the_prefix(prefix in "[ab]{0,2}", cursor in "m?[ab]{0,4}") {
            let options = ScanOptions::default().with_prefix(prefix.clone());
            if let Ok(bound) = lower_bound(&options.with_cursor(Cursor::new(cursor.into_bytes()))) {
                prop_assert!(bound[1..].starts_with(prefix.as_bytes()));
            }
        }
    }
}
