//! One `geminga broker` child process.
//!
//! Invariant: it never outlives `up`. It stops when its standard input closes, and only `up` holds the other end.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::task::JoinHandle;

use super::folder::RegionFiles;
use super::layout::{HOST, Layout};
use super::screen::warn;
use super::{LISTENING, STOP_WITH_STDIN};

const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Process {
    child: Child,
    /// Kept apart, because waiting for a child closes its standard input.
    lifeline: Option<ChildStdin>,
    /// Ends with the process, and gives the error that it died of.
    log: JoinHandle<Option<String>>,
}

impl Process {
    /// Returns once the broker listens. An error gives the cause, then the remedy.
    pub(super) async fn start(program: &Path, layout: &Layout, files: &RegionFiles) -> Result<Self, String> {
        // The broker would say so too, but in terms of its own flags.
        for port in layout.ports() {
            probe(port).map_err(|error| {
                format!("cannot listen on {HOST}:{port}: {error}; free the port, or pass another --port or --http-port")
            })?;
        }
        let config = files.write_config(&layout.config(files)).map_err(|error| error.to_string())?;
        let mut command = Command::new(program);
        command.arg("broker").arg("--config").arg(config).arg("--data").arg(files.data());
        command.arg(format!("--{STOP_WITH_STDIN}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if std::env::var_os("RUST_LOG").is_none() {
            // Links are down for a moment at every start, and status reports the outages that last.
            command.env("RUST_LOG", "warn,geminga_server::links::sender=error");
        }
        // Its own process group keeps Ctrl-C from reaching it before `up` knows not to restart it.
        let spawned = command.process_group(0).kill_on_drop(true).spawn();
        let mut child =
            spawned.map_err(|error| format!("cannot run {}: {error}; start `up` again", program.display()))?;

        let mut output = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
        let log = tokio::spawn(relay(child.stderr.take().expect("stderr is piped"), layout.region.clone()));
        let mut process = Self { lifeline: child.stdin.take(), child, log };
        while let Ok(Some(line)) = output.next_line().await {
            if line.starts_with(LISTENING) {
                return Ok(process);
            }
        }
        Err(process.exited().await)
    }

    /// Waits for it to end by itself, and says why it did.
    pub(super) async fn exited(&mut self) -> String {
        let status = self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        (&mut self.log).await.ok().flatten().unwrap_or_else(|| format!("the broker ended with {status}"))
    }

    pub(super) async fn stop(mut self) {
        self.lifeline.take();
        if tokio::time::timeout(STOP_PATIENCE, self.child.wait()).await.is_err() {
            _ = self.child.kill().await;
        }
    }
}

/// It binds but never listens, so a copy that lingers in another region's child cannot keep the broker from the port.
fn probe(port: u16) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((HOST, port).into())
}

/// Passes the broker's log on, except for its fatal error, which is returned so that it is shown once.
async fn relay(log: ChildStderr, region: String) -> Option<String> {
    let mut lines = BufReader::new(log).split(b'\n');
    let mut fatal = None;
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        match line.strip_prefix("error: ") {
            Some(error) => fatal = Some(error.to_owned()),
            None => warn(format_args!("[{region}] {line}")),
        }
    }
    fatal
}
