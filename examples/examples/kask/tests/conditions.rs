use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kvbag_testbed::Place;

use crate::client::Kask;

pub(crate) async fn a_write_or_delete_needs_its_preconditions(place: Place) -> Result<()> {
    let kask = Kask::start(&place, "").await?;
    let write =
        |header, tags: &str, value: &'static str| kask.post("key", value).with(header, tags);
    write("if-match", "*", "no").fails(412, "state").await?;
    kask.delete("key").with("if-match", "*").fails(412, "state").await?;
    let first = write("if-none-match", "*", "first").gives(201).await?.header("etag");
    let second = write("if-match", &first, "second").gives(201).await?.header("etag");
    for (header, tags) in [
        ("if-none-match", "*"),
        ("if-none-match", &format!("\"a,b\", W/{second}")),
        ("if-match", &first),
        ("if-match", &format!("W/{second}")),
        ("if-match", "\"foreign\""),
    ] {
        write(header, tags, "no").fails(412, "state").await?;
        kask.delete("key").with(header, tags).fails(412, "state").await?;
    }
    write("if-match", &second, "no").with("if-none-match", &second).fails(412, "state").await?;
    ensure!(kask.get("key").reads("second").await?.header("etag") == second);

    write("if-match", &first, "third").with("if-match", &second).gives(201).await?;
    write("if-none-match", &second, "fourth").gives(201).await?;
    let last = write("if-match", "*", "fifth").gives(201).await?.header("etag");
    kask.delete("key").with("if-match", last).gives(204).await?;
    kask.get("key").fails(404, "absent").await.map(drop)
}

pub(crate) async fn a_read_is_not_repeated_for_a_version_that_the_client_has(
    place: Place,
) -> Result<()> {
    let kask = Kask::start(&place, "").await?;
    let old = kask.post("key", "same").gives(201).await?.header("etag");
    let unchanged = kask.get("key").with("if-none-match", &old).gives(304).await?;
    ensure!(unchanged.body.is_empty() && unchanged.header("etag") == old);
    kask.post("key", "same").gives(201).await?;
    kask.get("key").with("if-none-match", &old).reads("same").await?;
    kask.get("key").with("if-match", &old).fails(412, "state").await.map(drop)
}

pub(crate) async fn of_racing_conditional_writes_one_wins(place: Place) -> Result<()> {
    let kask = Kask::start(&place, "").await?;
    let race = async |header: &str, tags: &str| {
        let write = |n: u8| kask.post("key", n.to_string()).with(header, tags).send();
        let replies = try_join_all((0..8).map(write)).await?;
        let mut winners = replies.iter().enumerate().filter(|(_, reply)| reply.status != 412);
        let (Some((n, winner)), None) = (winners.next(), winners.next()) else {
            anyhow::bail!("not one winner: {replies:?}");
        };
        ensure!(
            kask.get("key").reads(n.to_string()).await?.header("etag") == winner.header("etag")
        );
        Ok(winner.header("etag"))
    };
    let first = race("if-none-match", "*").await?;
    let second = race("if-match", &first).await?;
    race("if-match", &format!("{first}, {second}")).await.map(drop)
}
