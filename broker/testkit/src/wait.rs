//! Waits that end, and say what they were for.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Long enough for a busy machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Panics if `future` takes longer than [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited {PATIENCE:?} for {what}"))
}

/// Polls until `holds`, and panics after [`PATIENCE`].
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !holds().await {
            sleep(Duration::from_millis(25)).await;
        }
    })
    .await
}
