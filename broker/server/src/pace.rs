//! The rate limits on one partition's traffic. Those of its topic, namespace and tenant are shared with others.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use geminga_api::names::TopicName;
use geminga_api::policies::Rate;
use geminga_core::rate::Meter;
use parking_lot::Mutex;

use crate::directory::Settings;

/// The meters that some partition is using.
#[derive(Default)]
pub struct Meters(Mutex<HashMap<Scope, Weak<Mutex<Meter>>>>);

/// A direction, and the name of what is limited.
type Scope = (&'static str, String);

/// Every limit that holds in one direction. With none, it costs nothing.
#[derive(Clone, Default)]
pub struct Pace(Vec<Arc<Mutex<Meter>>>);

/// The time on the clock that meters use.
pub fn clock() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

impl Meters {
    /// For publishing, then for dispatch.
    pub fn paces(&self, name: &TopicName, settings: &Settings) -> (Pace, Pace) {
        let scopes = [name.tenant().to_owned(), name.namespace().to_string(), name.topic().to_string()];
        let shared = || scopes.iter().cloned().zip(settings.rates);
        let own = (format!("partition {name}"), settings.policies.publish_rate.unwrap_or_default());
        (
            self.pace("publish", shared().map(|(scope, rates)| (scope, rates.publish)).chain([own])),
            self.pace("dispatch", shared().map(|(scope, rates)| (scope, rates.dispatch))),
        )
    }

    fn pace(&self, direction: &'static str, limits: impl Iterator<Item = (String, Rate)>) -> Pace {
        let mut meters = self.0.lock();
        if meters.len() == meters.capacity() {
            meters.retain(|_, meter| meter.strong_count() > 0);
        }
        let limited = limits.filter(|(_, rate)| *rate != Rate::default()).map(|(scope, rate)| {
            let known = meters.entry((direction, scope)).or_default();
            let meter = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&meter);
            meter.lock().set_rate(rate);
            meter
        });
        Pace(limited.collect())
    }
}

impl Pace {
    pub fn is_limited(&self) -> bool {
        !self.0.is_empty()
    }

    /// How long the next message must wait.
    pub fn wait(&self) -> Duration {
        self.0.iter().map(|meter| meter.lock().wait(clock())).max().unwrap_or_default()
    }

    pub fn book(&self, bytes: u64, messages: u64) {
        self.0.iter().for_each(|meter| meter.lock().book(clock(), bytes, messages));
    }
}
