//! How long to wait after a failure.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(30);

/// Doubles with each failure. Replace it with the default after a success.
#[derive(Default)]
pub(super) struct Backoff(Duration);

impl Backoff {
    pub(super) fn next_pause(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(SHORTEST, LONGEST);
        self.0
    }
}
