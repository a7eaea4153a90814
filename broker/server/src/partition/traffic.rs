//! Counters and recent rates, for stats.

use geminga_core::Millis;

const WINDOW: Millis = 10_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
    /// When anything last passed, or 0.
    pub last: Millis,
    /// The time and the totals when the previous window began, and the current one.
    marks: [(Millis, u64, u64); 2],
}

impl Traffic {
    pub fn add(&mut self, messages: u64, bytes: u64, now: Millis) {
        if now >= self.marks[1].0 + WINDOW {
            let mark = (now, self.messages, self.bytes);
            let was_idle = now >= self.last + WINDOW;
            self.marks = [if was_idle { mark } else { self.marks[1] }, mark];
        }
        self.messages += messages;
        self.bytes += bytes;
        self.last = now;
    }

    /// Messages and bytes a second, over the last 10 to 20 seconds.
    pub fn rates(&self, now: Millis) -> (f64, f64) {
        if now >= self.last + WINDOW {
            return (0.0, 0.0);
        }
        let (since, messages, bytes) = self.marks[0];
        let seconds = now.saturating_sub(since).max(1000) as f64 / 1000.0;
        ((self.messages - messages) as f64 / seconds, (self.bytes - bytes) as f64 / seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_the_recent_past_and_falls_to_nothing() {
        let mut traffic = Traffic::default();
        (100..130).for_each(|second| traffic.add(500, 5000, second * 1000));
        (130..160).for_each(|second| traffic.add(10, 100, second * 1000));
        assert_eq!(traffic.rates(160_000), (10.0, 100.0));
        assert_eq!(traffic.rates(170_000), (0.0, 0.0));
    }
}
