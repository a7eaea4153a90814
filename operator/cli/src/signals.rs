//! The request to stop.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

/// Ends at the first SIGTERM or SIGINT after this call, even if it is polled only later. A second exits at once.
pub fn shutdown() -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let (asked, shutdown) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        next().await;
        _ = asked.send(());
        next().await;
        std::process::exit(1);
    });
    Ok(async { _ = shutdown.await })
}
