/// What a provider has exchanged with other nodes, from [`traffic`](super::Provider::traffic).
/// Routing's own lookups and framing are not in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    messages_sent: u64,
    bytes_sent: u64,
    messages_received: u64,
    bytes_received: u64,
    dropped: u64,
}

impl Traffic {
    /// The requests and responses sent.
    pub fn messages_sent(&self) -> u64 {
        self.messages_sent
    }

    /// The bytes of those.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// The requests and responses received.
    pub fn messages_received(&self) -> u64 {
        self.messages_received
    }

    /// The bytes of those.
    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }

    /// The messages that were received and dropped as malformed.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub(super) fn count_sent(&mut self, message: &[u8]) {
        self.messages_sent += 1;
        self.bytes_sent += message.len() as u64;
    }

    pub(super) fn count_received(&mut self, message: &[u8]) {
        self.messages_received += 1;
        self.bytes_received += message.len() as u64;
    }

    pub(super) fn count_dropped(&mut self) {
        self.dropped += 1;
    }
}
