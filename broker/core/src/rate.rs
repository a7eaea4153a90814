//! Pacing to a rate. A meter never says no: it says when, and the caller decides whether that is too far off.

use std::time::Duration;

use geminga_api::policies::Rate;

/// Unused allowance is kept this long, which bounds a burst.
const BURST: Duration = Duration::from_millis(250);

/// Times are measured from any fixed moment, on a clock that never steps back.
#[derive(Debug, Clone, Copy, Default)]
pub struct Meter {
    rate: Rate,
    /// When all that was booked will have been paid for, plus [`BURST`].
    paid_until: Duration,
}

impl Meter {
    /// A new rate forgives what is owed at the old one, so that raising a tiny limit acts at once.
    pub fn set_rate(&mut self, rate: Rate) {
        if rate != self.rate {
            *self = Self { rate, paid_until: Duration::ZERO };
        }
    }

    pub fn is_limited(&self) -> bool {
        self.rate != Rate::default()
    }

    /// How long from `now` the next booking must wait.
    pub fn wait(&self, now: Duration) -> Duration {
        self.paid_until.saturating_sub(now + BURST)
    }

    /// Pays afterwards, so a message larger than a second's allowance still passes.
    pub fn book(&mut self, now: Duration, bytes: u64, messages: u64) {
        let time = |amount: u64, per_second: Option<u64>| {
            per_second.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(amount as f64 / rate.max(1) as f64))
        };
        let cost = time(bytes, self.rate.bytes_per_second).max(time(messages, self.rate.messages_per_second));
        self.paid_until = self.paid_until.max(now) + cost;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_eager_sender_gets_the_tighter_of_the_two_rates(size in 100u64..50_000, per_second in 20u64..2000) {
            let mut meter = Meter::default();
            meter.set_rate(Rate { bytes_per_second: Some(1_000_000), messages_per_second: Some(per_second) });
            let start = Duration::from_secs(1000);
            let (mut now, mut sent) = (start, 0.0);
            while now < start + Duration::from_secs(10) {
                meter.book(now, size, 1);
                sent += 1.0;
                now += meter.wait(now);
            }
            let allowed = 10.0 * (per_second as f64).min(1e6 / size as f64);
            prop_assert!((allowed..allowed * 1.04).contains(&sent), "{sent} against {allowed}");
        }
    }
}
