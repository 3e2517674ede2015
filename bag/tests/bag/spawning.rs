//! Calls with borrowed arguments can be made in a spawned task, which needs their futures `Send`.

use kvbag::{Change, Result};

use crate::{HOUR, root};

#[tokio::test]
async fn batches_of_mapped_iterators_and_merges_can_be_spawned() {
    let bag = root().await;
    let task = tokio::spawn(async move {
        let users = [String::from("alice"), String::from("bob")];
        let set = bag.set_many(users.iter().map(|user| (user.as_str(), user.as_bytes())), HOUR);
        set.await.into_iter().collect::<Result<Vec<_>>>()?;
        let touched = bag.touch_many(users.iter().map(|user| user.as_str()), HOUR).await;
        let deleted = bag.delete_many(users.iter().filter(|user| user.len() == 3)).await;
        assert!(touched.iter().all(Result::is_ok) && deleted.iter().all(Result::is_ok));
        bag.merge(&users[0], |_| (Change::write(users[1].clone(), HOUR), ())).await?;
        let found = bag.get_many(users.iter().map(|user| user.to_string())).await;
        found.into_iter().collect::<Result<Vec<_>>>()
    });
    assert_eq!(task.await.unwrap().unwrap(), [Some("bob".into()), None]);
}
