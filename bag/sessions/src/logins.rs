//! Ending all of a user's sessions with one delete.
//!
//! The key `user/NAME` holds a random id, and each of the user's sessions has a copy. A session
//! counts only while the two agree. So no list of sessions is needed, and a store that evicts the
//! key logs the user out, which is the safe way to fail.

use std::time::SystemTime;

use kvbag_core::{Bag, Change, Entry, Result, Version, limits::MAX_NAME_LEN};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The field of a session's data that holds its [`Login`]. It is among the data so that it follows
/// a session whose id is cycled.
pub(crate) const FIELD: &str = "kvbag.login";

#[derive(Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) user: String,
    id: String,
}

/// A user is named by text, or by the JSON of any other value.
pub(crate) fn name_of(user: &Value) -> String {
    user.as_str().map_or_else(|| user.to_string(), str::to_owned)
}

pub(crate) fn key_of(user: &str) -> String {
    match format!("user/{user}") {
        key if key.len() <= MAX_NAME_LEN => key,
        _ => format!("user#{}", hex::encode(Sha256::digest(user))),
    }
}

impl Login {
    /// Joins the user's present sessions, and keeps their key up to `until`.
    pub(crate) async fn begin(bag: &Bag, user: String, until: SystemTime) -> Result<Self> {
        let id = bag.merge(key_of(&user), |entry| match entry {
            Some(entry) => {
                (extension(entry, until), String::from_utf8_lossy(entry.value()).into_owned())
            }
            None => {
                let id = Version::generate().to_string();
                (Change::write(id.clone(), until), id)
            }
        });
        Ok(Self { id: id.await?, user })
    }

    /// Keeps the user's key up to `until`. False if the user's sessions have been ended.
    pub(crate) async fn extend(&self, bag: &Bag, until: SystemTime) -> Result<bool> {
        bag.merge(key_of(&self.user), |entry| match entry.filter(|it| *it.value() == self.id) {
            Some(entry) => (extension(entry, until), true),
            None => (Change::Leave, false),
        })
        .await
    }

    pub(crate) async fn is_valid(&self, bag: &Bag) -> Result<bool> {
        Ok(bag.entry(key_of(&self.user)).await?.is_some_and(|entry| *entry.value() == self.id))
    }
}

fn extension(entry: &Entry, until: SystemTime) -> Change {
    match entry.expires_at() {
        Some(sooner) if sooner < until => Change::write(entry.value().clone(), until),
        _ => Change::Leave,
    }
}

#[cfg(test)]
mod tests {
    use kvbag_core::Ttl;
    use kvbag_memory::MemoryConfig;

    use super::*;

    #[tokio::test]
    async fn a_login_of_format_1_is_read_whole() -> anyhow::Result<()> {
        let bag = Bag::new(MemoryConfig::new().open().await?);
        bag.set("user/alice", "0123456789abcdef0123456789abcdef", Ttl::Forever).await?;
        let login = r#"{"user":"alice","id":"0123456789abcdef0123456789abcdef"}"#;
        assert_eq!(FIELD, "kvbag.login");
        assert!(serde_json::from_str::<Login>(login)?.is_valid(&bag).await?);
        let joined = Login::begin(&bag, "alice".to_owned(), bag.now()).await?;
        assert_eq!(serde_json::to_string(&joined)?, login);
        Ok(())
    }

    #[test]
    fn a_user_has_the_key_of_format_1() {
        assert_eq!(key_of(&name_of(&Value::from(42))), "user/42");
        assert!(key_of(&"a".repeat(1019)).starts_with("user/a"));
        assert_eq!(
            key_of(&"a".repeat(1020)),
            "user#a46bc320faa6609e5d75e94822cba349b8129ff27335547420acfc22f72545bb"
        );
    }
}
