//! Sends logs to standard error.

use std::io::{self, IsTerminal};

use anyhow::anyhow;
use tracing_subscriber::EnvFilter;

/// `RUST_LOG` overrides `default_level`.
pub fn start(default_level: &str) -> anyhow::Result<()> {
    let filter = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::try_new(filter.as_deref().unwrap_or(default_level))
        .map_err(|error| anyhow!("RUST_LOG is not a filter ({error}); set it to a level such as info or debug"))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // Reporting a failed write with `eprintln!` would panic once standard error is closed.
        .log_internal_errors(false)
        .init();
    Ok(())
}
