//! Loopback ports, and a link that a test can break.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

/// A TCP port that is free on loopback, and that no test in any process gets again while this process lives.
pub fn free_port() -> u16 {
    // Below the kernel's ephemeral range, so no outgoing connection takes it while a broker restarts.
    const FIRST: u32 = 20_000;
    const COUNT: u32 = 12_000;
    // The UDP port of the same number is the lock, and the kernel releases it however the process ends.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

    let start = std::process::id() % (COUNT / 100) * 100;
    for port in (0..COUNT).map(|step| (FIRST + (start + step) % COUNT) as u16) {
        let Ok(claim) = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)) else { continue };
        if std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            CLAIMS.lock().expect("nothing panics with the lock held").push(claim);
            return port;
        }
    }
    panic!("all {COUNT} ports from {FIRST} are taken");
}

/// Passes TCP connections on to one address, until it is dropped.
pub struct Proxy {
    pub address: SocketAddr,
    state: watch::Sender<State>,
    task: AbortHandle,
}

#[derive(Clone, Copy, Default)]
struct State {
    is_cut: bool,
    is_stalled: bool,
    /// Lets a connection notice a cut that was healed before it looked.
    cuts: u64,
}

impl Proxy {
    pub async fn start(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("loopback has a free port");
        let address = listener.local_addr().expect("a listener has an address");
        let (state, watcher) = watch::channel(State::default());
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while relays.try_join_next().is_some() {}
                relays.spawn(relay(client, upstream, watcher.clone()));
            }
        });
        Self { address, state, task: task.abort_handle() }
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.state.send_modify(|state| *state = State { is_cut: true, is_stalled: false, cuts: state.cuts + 1 });
    }

    /// Keeps connections open but moves no bytes. None are lost.
    pub fn stall(&self) {
        self.state.send_modify(|state| (state.is_cut, state.is_stalled) = (false, true));
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| (state.is_cut, state.is_stalled) = (false, false));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(mut client: TcpStream, upstream: SocketAddr, mut watcher: watch::Receiver<State>) {
    let cuts = watcher.borrow().cuts;
    let mut copying = std::pin::pin!(async {
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await
    });
    loop {
        let state = *watcher.borrow_and_update();
        if state.is_cut || state.cuts != cuts {
            return;
        }
        tokio::select! {
            biased;
            changed = watcher.changed() => if changed.is_err() { return },
            _ = &mut copying, if !state.is_stalled => return,
        }
    }
}
