use sha2::{Digest, Sha256};

/// The key of the row that holds the format's name. No address starts with this byte.
///
/// The row's version is random, and names the channel of notifications. They hold keys, and any
/// role may listen to a channel that it can name, so the name is kept from those that may not read.
pub(super) const MARKER_KEY: &str = "decode('ff', 'hex')";

/// The store's table, and the advisory locks that belong to it.
pub(crate) struct Table {
    /// With its schema, and quoted.
    pub(crate) name: String,
    /// Each listener holds this shared, for as long as it listens.
    listeners_lock: i64,
    /// Each write that found no listener holds this shared, until it has committed.
    quiet_writers_lock: i64,
}

impl Table {
    pub(super) fn new(schema: &str, table: &str) -> Self {
        let name = format!("{}.{}", quoted(schema), quoted(table));
        let digest = Sha256::digest(format!("kvbag {name}"));
        // Seven bytes keep it positive, and leave room for the second lock.
        let lock = digest.iter().take(7).fold(0, |lock, &byte| (lock << 8) | i64::from(byte));
        Self { name, listeners_lock: lock, quiet_writers_lock: lock + 1 }
    }

    /// A query for the channel's name. It gives no row if the marker has been deleted.
    pub(crate) fn channel(&self) -> String {
        let name = &self.name;
        format!("SELECT 'kvbag_' || encode(version, 'hex') FROM {name} WHERE key = {MARKER_KEY}")
    }

    /// An expression that tells listeners of the keys in the relation `changed`.
    ///
    /// `NOTIFY` makes the commits of the whole server take turns, so it is skipped while nobody
    /// listens. Two writers that test the lock at the same instant only notify needlessly.
    pub(super) fn notify_of_changed(&self) -> String {
        let Self { listeners_lock, quiet_writers_lock, .. } = self;
        format!(
            "CASE WHEN CASE
                WHEN NOT pg_try_advisory_xact_lock_shared({quiet_writers_lock}) THEN true
                WHEN pg_try_advisory_lock({listeners_lock})
                    THEN NOT pg_advisory_unlock({listeners_lock})
                ELSE true END
            THEN (SELECT count(pg_notify(channel, encode(key, 'hex')))
                FROM changed, ({}) AS marker (channel)) END",
            self.channel()
        )
    }

    /// A script after which every write notifies. It waits for those that have chosen not to.
    pub(crate) fn announce_listener(&self) -> String {
        let Self { listeners_lock, quiet_writers_lock, .. } = self;
        format!(
            "SELECT pg_advisory_lock_shared({listeners_lock});
            SELECT pg_advisory_xact_lock({quiet_writers_lock})"
        )
    }
}

/// A name as SQL writes it, whatever characters it holds.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A writer with other numbers would not notice this release's listeners.
    #[test]
    fn the_advisory_locks_are_those_of_format_1() {
        let table = Table::new("public", "kvbag");
        assert_eq!(table.listeners_lock, 4_055_744_329_248_426);
        assert_eq!(table.quiet_writers_lock, 4_055_744_329_248_427);
    }
}
