use kvbag::{Change, ErrorKind, Ttl};
use serde::{Deserialize, Serialize};

use crate::{HOUR, root};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Session {
    visits: u32,
}

#[tokio::test]
async fn a_typed_value_is_stored_as_json() {
    let bag = root().await;
    let sessions = bag.typed::<Session>();
    let version = sessions.set("k", &Session { visits: 1 }, HOUR).await.unwrap();
    assert_eq!(bag.get("k").await.unwrap().unwrap(), r#"{"visits":1}"#);

    let swap = sessions.cas("k", version, &Session { visits: 2 }, Ttl::Keep).await;
    assert!(swap.unwrap().is_applied());
    let merge = sessions.merge("k", |entry| {
        let visits = entry.unwrap().visits + 1;
        (Change::Write(Session { visits }, Ttl::Keep), visits)
    });
    assert_eq!(merge.await.unwrap(), 3);
    assert_eq!(sessions.take("k").await.unwrap(), Some(Session { visits: 3 }));
}

#[tokio::test]
async fn a_value_that_does_not_decode_is_an_error_that_hides_and_keeps_it() {
    let bag = root().await;
    let (sessions, stored) = (bag.typed::<Session>(), r#"{"visits":"secret"}"#);
    bag.set("k", stored, HOUR).await.unwrap();

    for error in [
        sessions.get("k").await.unwrap_err(),
        sessions.take("k").await.unwrap_err(),
        sessions.merge("k", |_| (Change::Delete, ())).await.unwrap_err(),
        sessions
            .get_or_insert_with("k", HOUR, || async { Session { visits: 0 } })
            .await
            .unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(!error.to_string().contains("secret"), "{error}");
    }
    assert_eq!(bag.get("k").await.unwrap().unwrap(), stored);
}
