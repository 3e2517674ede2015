use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};

const CHUNK_LEN: usize = 64 << 10;

/// What a [`Proxy`] can do to a reply. The server has had the request in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Drops the reply and closes the connection.
    Drop,
    /// Drops this reply and all later ones, and leaves the connection open.
    Swallow,
    /// Holds the reply back, and those behind it.
    Delay(Duration),
    /// Passes on the first half of the reply's bytes and closes the connection.
    Cut,
}

/// A TCP proxy on loopback that knows no protocol. Dropping it closes its connections.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    upstream: SocketAddr,
    armed: Mutex<Option<Fault>>,
    is_silent: watch::Sender<bool>,
}

impl Proxy {
    /// Forwards a free port of `upstream`'s own loopback address to it.
    pub async fn start(upstream: SocketAddr) -> io::Result<Self> {
        Self::start_at(SocketAddr::new(upstream.ip(), 0), upstream).await
    }

    /// Forwards `address` to `upstream`, for a server that tells clients where to connect.
    pub async fn start_at(address: SocketAddr, upstream: SocketAddr) -> io::Result<Self> {
        if !(address.ip().is_loopback() && upstream.ip().is_loopback()) {
            return Err(io::Error::other("the proxy works on loopback only"));
        }
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let is_silent = watch::Sender::new(false);
        let shared = Arc::new(Shared { upstream, armed: Mutex::default(), is_silent });
        let acceptor = tokio::spawn(accept(listener, Arc::clone(&shared)));
        Ok(Self { address, shared, acceptor })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Has `fault` strike the next reply, on whichever connection that comes.
    pub fn arm(&self, fault: Fault) {
        *self.shared.armed.lock() = Some(fault);
    }

    /// Whether a fault is still waiting for its reply.
    pub fn is_armed(&self) -> bool {
        self.shared.armed.lock().is_some()
    }

    /// Withdraws a fault that has not struck.
    pub fn disarm(&self) {
        *self.shared.armed.lock() = None;
    }

    /// Goes on accepting connections, but holds back every byte in both directions.
    pub fn go_silent(&self) {
        self.shared.is_silent.send_replace(true);
    }

    /// Ends the silence. What was held back is delivered, late.
    pub fn resume(&self) {
        self.shared.is_silent.send_replace(false);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, Arc::clone(&shared)));
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(client: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    let server = TcpStream::connect(shared.upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    tokio::select! {
        ended = pump(from_client, to_server, &shared, || None) => ended,
        ended = pump(from_server, to_client, &shared, || shared.armed.lock().take()) => ended,
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    shared: &Shared,
    next_fault: impl Fn() -> Option<Fault>,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_LEN];
    let mut is_silent = shared.is_silent.subscribe();
    loop {
        let len = from.read(&mut chunk).await?;
        is_silent.wait_for(|is_silent| !is_silent).await.map_err(io::Error::other)?;
        if len == 0 {
            return Ok(());
        }
        match next_fault() {
            Some(Fault::Drop) => return Ok(()),
            Some(Fault::Cut) => return to.write_all(&chunk[..len / 2]).await,
            Some(Fault::Swallow) => {
                return tokio::io::copy(&mut from, &mut tokio::io::sink()).await.map(drop);
            }
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            None => {}
        }
        to.write_all(&chunk[..len]).await?;
    }
}
