use crate::net::Slot;

/// What a node of a cluster says of itself.
pub(super) struct Claim {
    /// Its id, epoch and slots.
    pub(super) words: String,
    pub(super) slot_count: u32,
}

impl Claim {
    /// Reads a reply to `CLUSTER NODES`. `None` while a slot is moving in or out.
    pub(super) fn read(nodes: &str) -> Option<Self> {
        nodes.lines().find_map(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            let [id, _, flags, _, _, _, epoch, _, slots @ ..] = &fields[..] else { return None };
            flags.split(',').find(|&flag| flag == "myself")?;
            let mut slot_count = 0;
            for range in slots {
                // A moving slot is in brackets, and so does not parse.
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let more = last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?;
                slot_count += u32::from(more) + 1;
                if slot_count > Slot::COUNT.into() {
                    return None;
                }
            }
            Some(Self { words: format!("{id} {epoch} {}", slots.join(" ")), slot_count })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn slot_count(slots: &str) -> Option<u32> {
        let other = "b 127.0.0.1:2@3 master - 0 0 2 connected 100-200";
        let own = format!("a 127.0.0.1:1@2 myself,master - 0 0 1 connected{slots}");
        Claim::read(&format!("{other}\n{own}\n")).map(|claim| claim.slot_count)
    }

    #[test]
    fn a_node_claims_its_own_slots_unless_one_is_moving() {
        assert_eq!(slot_count(" 0-9 16383"), Some(11));
        assert_eq!(slot_count(" 0-9 [9->-b]"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_node_claims_more_slots_than_there_are(slots in "( [0-9]{0,5}(-[0-9]{0,5})?){0,4}") {
            prop_assert!(slot_count(&slots) <= Some(Slot::COUNT.into()));
        }
    }
}
