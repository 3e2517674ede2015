//! Talks to a test's own Redis as a program that knows nothing of kvbag would.

use anyhow::{Context, Result, ensure};
use kvbag_testbed::Servers;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// Sends inline commands, and returns the replies as they came.
pub(crate) async fn send(redis: &Servers, commands: &[String]) -> Result<String> {
    let address = redis.url().strip_prefix("redis://").context("not a plain Redis")?;
    let mut connection = TcpStream::connect(address).await?;
    connection.write_all(format!("{}\r\nQUIT\r\n", commands.join("\r\n")).as_bytes()).await?;
    let mut replies = String::new();
    connection.read_to_string(&mut replies).await?;
    ensure!(!replies.lines().any(|reply| reply.starts_with('-')), "Redis refused: {replies}");
    Ok(replies)
}
