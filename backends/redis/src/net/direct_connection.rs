//! A connection that one task both writes and reads: during a handshake, or for tracking.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    Failure,
    decoder::{Decoder, Reply},
    driver::{End, Stream},
    failure::Answer,
};

const READ_LEN: usize = 16 << 10;

pub(super) struct DirectConnection {
    stream: Box<dyn Stream>,
    decoder: Decoder,
    inbox: Vec<u8>,
    /// How much of the inbox the decoder has taken.
    decoded: usize,
}

impl DirectConnection {
    pub(super) fn new(stream: Box<dyn Stream>, decoder: Decoder) -> Self {
        Self { stream, decoder, inbox: Vec::new(), decoded: 0 }
    }

    pub(super) fn into_stream(self) -> Box<dyn Stream> {
        self.stream
    }

    pub(super) async fn send(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.stream.write_all(bytes).await.map_err(unanswered)?;
        self.stream.flush().await.map_err(unanswered)
    }

    /// Sends a command when no other awaits its reply, and waits for that.
    pub(super) async fn ask(&mut self, command: &redis::Cmd) -> Answer {
        self.send(&command.get_packed_command()).await?;
        self.next().await
    }

    /// Waits for the next reply.
    pub(super) async fn next(&mut self) -> Answer {
        loop {
            if let Some(reply) = self.next_received()? {
                return reply.map_err(Failure::Refused);
            }
            self.receive().await?;
        }
    }

    /// Waits for more bytes. Dropping the future loses none.
    pub(super) async fn receive(&mut self) -> Result<(), Failure> {
        self.inbox.drain(..std::mem::take(&mut self.decoded));
        self.inbox.reserve(READ_LEN);
        match self.stream.read_buf(&mut self.inbox).await.map_err(unanswered)? {
            0 => Err(unanswered(io::Error::from(io::ErrorKind::UnexpectedEof))),
            _ => Ok(()),
        }
    }

    /// The next reply, if all of it has been received.
    pub(super) fn next_received(&mut self) -> Result<Option<Reply>, Failure> {
        let mut input = &self.inbox[self.decoded..];
        let reply = self.decoder.decode(&mut input).map_err(unanswered)?;
        self.decoded = self.inbox.len() - input.len();
        Ok(reply)
    }
}

pub(super) fn unanswered(end: impl Into<End>) -> Failure {
    Failure::Unanswered(end.into().describe())
}
