//! A depth-first search for a legal order, after Wing and Gong, that remembers where it has been.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
    time::{Duration, UNIX_EPOCH},
};

use super::{
    Action, Operation,
    register::{State, successors},
};

const MAX_STEPS: usize = 2_000_000;

/// How many operations a failure shows on each side of the point where it is stuck.
const SHOWN: usize = 8;

/// A legal order of some of the operations. They are named by their index.
#[derive(Clone, Default)]
struct Node {
    state: State,
    /// Operations from this one on cannot be next, as one in `due` returned before their call.
    uncalled: usize,
    /// Those that were called, have a reply, and are not in the order yet.
    due: Vec<usize>,
    /// Those that were called, have an unknown outcome, and are not in the order.
    optional: Vec<usize>,
    /// The end of the order, for a failure's message.
    latest: Vec<usize>,
}

pub(super) fn linearize(operations: &[Operation], skew: Duration) -> Result<(), String> {
    let returns = operations.iter().filter_map(|operation| operation.returned.as_ref());
    let horizon = returns.map(|(at, _)| at.time).max().unwrap_or(UNIX_EPOCH);
    let mut visited: HashMap<_, Vec<Vec<usize>>> = HashMap::new();
    let mut furthest = Node::default().with_calls(operations);
    let mut stack = vec![furthest.clone()];
    for _ in 0..MAX_STEPS {
        let Some(node) = stack.pop() else { return Err(furthest.explain(operations)) };
        if node.due.is_empty() {
            return Ok(());
        }
        // Having been here with these optional operations and more to spare, nothing is new.
        let spares =
            visited.entry((node.state.clone(), node.uncalled, node.due.clone())).or_default();
        if spares
            .iter()
            .any(|spare| node.optional.iter().all(|index| spare.binary_search(index).is_ok()))
        {
            continue;
        }
        spares.push(node.optional.clone());
        if node.progress() > furthest.progress() {
            furthest = node.clone();
        }
        // Of optional operations that are alike, one stands for all.
        let mut kinds = HashSet::new();
        let optional = node.optional.iter().filter(|&&index| {
            let Operation { action, ttl, .. } = &operations[index];
            *action != Action::Get && kinds.insert((action, ttl))
        });
        let moves: Vec<_> = (node.due.iter().chain(optional))
            .flat_map(|&index| {
                let states = successors(&node.state, &operations[index], horizon, skew);
                states.into_iter().map(move |state| (index, state))
            })
            .collect();
        // An operation that has a reply and changes nothing can only help by going first.
        let harmless = moves.iter().find(|(index, state)| {
            *state == node.state && node.due.contains(index) && is_read(&operations[*index])
        });
        let moves = harmless.map_or(moves.as_slice(), std::slice::from_ref);
        stack.extend(
            moves
                .iter()
                .rev()
                .map(|(index, state)| node.then(*index, state).with_calls(operations)),
        );
    }
    Err(format!("no order was found in {MAX_STEPS} steps; {}", furthest.explain(operations)))
}

fn is_read(operation: &Operation) -> bool {
    use super::Reply::{Absent, Conflict, Found};
    matches!(operation.returned, Some((_, Found(..) | Absent | Conflict)))
}

impl Node {
    fn with_calls(mut self, operations: &[Operation]) -> Self {
        let returned = |index: usize| operations[index].returned.as_ref().map(|(at, _)| at.tick);
        while let Some(operation) = operations.get(self.uncalled) {
            if self.due.iter().any(|&due| returned(due) < Some(operation.called.tick)) {
                break;
            }
            let list =
                if operation.returned.is_some() { &mut self.due } else { &mut self.optional };
            list.push(self.uncalled);
            self.uncalled += 1;
        }
        self
    }

    fn then(&self, index: usize, state: &State) -> Self {
        let without =
            |list: &[usize]| list.iter().copied().filter(|&other| other != index).collect();
        let kept = &self.latest[self.latest.len().saturating_sub(SHOWN - 1)..];
        Self {
            state: state.clone(),
            uncalled: self.uncalled,
            due: without(&self.due),
            optional: without(&self.optional),
            latest: [kept, &[index]].concat(),
        }
    }

    fn progress(&self) -> (usize, std::cmp::Reverse<usize>) {
        (self.uncalled, std::cmp::Reverse(self.due.len()))
    }

    fn explain(&self, operations: &[Operation]) -> String {
        let list = |indexes: &[usize]| {
            indexes.iter().take(SHOWN).fold(String::new(), |mut lines, &index| {
                let _ = write!(lines, "\n  {}", operations[index]);
                lines
            })
        };
        let mut due = self.due.clone();
        due.sort_by_key(|&index| operations[index].returned.as_ref().map(|(at, _)| at.tick));
        format!(
            "the history of {} operations is not linearizable. The best order ends with{}\n\
             which leaves the key at {:?}, and none of these can come next:{}",
            operations.len(),
            list(&self.latest),
            self.state.as_ref().map(|held| &held.value),
            list(&due),
        )
    }
}

#[cfg(test)]
mod tests {
    use kvbag_core::Version;

    use super::*;
    use crate::history::{Moment, Reply};

    /// Called at `from` and returned at `to`, in ticks and in seconds. Its TTL is 100 seconds.
    fn operation(from: u64, action: Action, reply: Option<(u64, Reply)>) -> Operation {
        let at = |tick| Moment { tick, time: UNIX_EPOCH + Duration::from_secs(tick) };
        let returned = reply.map(|(to, reply)| (at(to), reply));
        Operation { action, ttl: Duration::from_secs(100), called: at(from), returned }
    }

    fn count(from: u64, to: u64, value: i64) -> Operation {
        operation(from, Action::Increment(1), Some((to, Reply::Counted(value))))
    }

    fn miss(from: u64, to: u64) -> Operation {
        operation(from, Action::Get, Some((to, Reply::Absent)))
    }

    fn is_legal(operations: &[Operation]) -> bool {
        linearize(operations, Duration::ZERO).is_ok()
    }

    #[test]
    fn only_overlapping_operations_may_swap() {
        assert!(is_legal(&[count(1, 4, 2), count(2, 3, 1)]));
        assert!(!is_legal(&[count(1, 2, 2), count(3, 4, 1)]));
    }

    #[test]
    fn an_unknown_write_applies_late_or_never_and_not_twice() {
        let unknown = || operation(1, Action::Increment(1), None);
        assert!(is_legal(&[unknown(), count(2, 3, 1), count(4, 5, 2)]));
        assert!(is_legal(&[unknown(), count(2, 3, 1), count(4, 5, 3)]));
        assert!(!is_legal(&[unknown(), count(2, 3, 2), count(4, 5, 4)]));
    }

    #[test]
    fn an_entry_goes_at_its_deadline_and_stays_gone() {
        let hit = |from, to| {
            operation(
                from,
                Action::Get,
                Some((to, Reply::Found("1".into(), Version::from_bytes([1; 16])))),
            )
        };
        assert!(!is_legal(&[count(1, 9, 1), miss(50, 51)]));
        assert!(!is_legal(&[count(1, 9, 1), hit(110, 111)]));
        assert!(is_legal(&[count(1, 9, 1), hit(102, 103), miss(104, 105)]));
        assert!(!is_legal(&[count(1, 9, 1), miss(102, 103), hit(104, 105)]));
    }

    #[test]
    fn a_long_failing_history_is_explained_in_a_few_lines() {
        let ttl = Duration::from_secs(1 << 20);
        let mut history: Vec<_> =
            (0..100).map(|tick| operation(tick, Action::Increment(1), None)).collect();
        history.extend((1..2000).map(|n| count(100 + 2 * n, 101 + 2 * n, n as i64)));
        history.push(count(5000, 5001, 7));
        history.iter_mut().for_each(|operation| operation.ttl = ttl);
        let message = linearize(&history, Duration::ZERO).unwrap_err();
        assert!(message.starts_with("the history") && message.lines().count() < 20, "{message}");
        assert!(message.ends_with("Increment(1) -> Counted(7)"), "{message}");
    }
}
