//! Who may publish to a partition: names, access modes, and the epoch that fences a former exclusive holder.

use std::collections::{BTreeMap, VecDeque};

use crate::wire::pb::ProducerAccessMode as Mode;
use crate::{ClientKey, Error, Kind};

/// The most producers on one partition, waiting ones included.
pub const MAX_PRODUCERS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Producers {
    active: BTreeMap<String, ClientKey>,
    is_exclusive: bool,
    waiting: VecDeque<(String, ClientKey)>,
    /// Raised for each new exclusive holder. It must be durable before that holder hears of it.
    pub epoch: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// It may publish, once the producers listed have been closed.
    Ready {
        evicted: Vec<ClientKey>,
    },
    Waiting,
}

impl Producers {
    pub fn with_epoch(epoch: Option<u64>) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// `held_epoch` is what a reconnecting exclusive producer last had.
    pub fn join(
        &mut self,
        key: ClientKey,
        name: &str,
        mode: Mode,
        held_epoch: Option<u64>,
    ) -> Result<Admission, Error> {
        if self.active.len() + self.waiting.len() >= MAX_PRODUCERS {
            return Err(Kind::ProducerBusy.because(format!("the topic has {MAX_PRODUCERS} producers; close some")));
        }
        if mode == Mode::Shared {
            if let Some(holder) = self.rival(name, mode) {
                let why = if self.active.get(name) == Some(&holder) {
                    format!("Producer with name '{name}' is already connected to the topic; close it or pick another")
                } else {
                    "the topic has an exclusive producer; wait until it closes".to_owned()
                };
                return Err(Kind::ProducerBusy.because(why));
            }
            self.active.insert(name.to_owned(), key);
            return Ok(Admission::Ready { evicted: Vec::new() });
        }
        if held_epoch.is_some() && held_epoch < self.epoch {
            return Err(Kind::ProducerFenced.because("another producer has held the topic exclusively since this one"));
        }
        let mut evicted = Vec::new();
        match mode {
            _ if self.active.is_empty() => {}
            Mode::WaitForExclusive => {
                self.waiting.push_back((name.to_owned(), key));
                return Ok(Admission::Waiting);
            }
            Mode::ExclusiveWithFencing => {
                evicted.extend(std::mem::take(&mut self.active).into_values());
                evicted.extend(self.waiting.drain(..).map(|(_, key)| key));
            }
            _ => return Err(Kind::ProducerFenced.because("the topic has other producers, so none can be exclusive")),
        }
        self.take_over(name.to_owned(), key, held_epoch);
        Ok(Admission::Ready { evicted })
    }

    /// Returns a waiting producer whose turn has come.
    pub fn leave(&mut self, key: ClientKey, name: &str) -> Option<ClientKey> {
        if self.active.get(name) != Some(&key) {
            self.waiting.retain(|(_, waiting)| *waiting != key);
            return None;
        }
        self.active.remove(name);
        self.is_exclusive = false;
        let (name, next) = self.waiting.pop_front_if(|_| self.active.is_empty())?;
        self.take_over(name, next, None);
        Some(next)
    }

    /// A producer in the newcomer's way, whose connection may be dead.
    pub fn rival(&self, name: &str, mode: Mode) -> Option<ClientKey> {
        let excludes = self.is_exclusive || !self.waiting.is_empty() || mode == Mode::Exclusive;
        self.active.get(name).or_else(|| self.active.values().next().filter(|_| excludes)).copied()
    }

    pub fn has(&self, name: &str) -> bool {
        self.active.contains_key(name)
    }

    fn take_over(&mut self, name: String, key: ClientKey, held_epoch: Option<u64>) {
        self.epoch = held_epoch.or(Some(self.epoch.map_or(0, |epoch| epoch.saturating_add(1))));
        self.is_exclusive = true;
        self.active.insert(name, key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READY: Result<Admission, Kind> = Ok(Admission::Ready { evicted: Vec::new() });

    fn join(producers: &mut Producers, key: u64, mode: Mode, epoch: Option<u64>) -> Result<Admission, Kind> {
        producers.join(key, &format!("p{key}"), mode, epoch).map_err(|error| error.kind)
    }

    #[test]
    fn waiters_take_over_in_order_and_fence_the_last_holder() {
        let mut producers = Producers::default();
        assert_eq!(join(&mut producers, 1, Mode::Exclusive, None), READY);
        assert_eq!(join(&mut producers, 2, Mode::Shared, None), Err(Kind::ProducerBusy));
        assert_eq!(join(&mut producers, 3, Mode::Exclusive, None), Err(Kind::ProducerFenced));
        for key in [4, 5, 6] {
            assert_eq!(join(&mut producers, key, Mode::WaitForExclusive, None), Ok(Admission::Waiting));
        }
        assert_eq!(producers.leave(4, "p4"), None);
        assert_eq!((producers.leave(1, "p1"), producers.epoch), (Some(5), Some(1)));
        assert_eq!(join(&mut producers, 1, Mode::ExclusiveWithFencing, Some(0)), Err(Kind::ProducerFenced));
        let evicted = vec![5, 6];
        assert_eq!(join(&mut producers, 7, Mode::ExclusiveWithFencing, None), Ok(Admission::Ready { evicted }));
        assert_eq!((producers.leave(5, "p5"), producers.epoch), (None, Some(2)));
    }

    #[test]
    fn a_holder_that_reconnects_keeps_its_epoch() {
        let mut producers = Producers::with_epoch(Some(3));
        assert_eq!(join(&mut producers, 1, Mode::Exclusive, Some(3)), READY);
        assert_eq!(producers.epoch, Some(3));
    }

    #[test]
    fn a_name_is_held_by_one_producer_at_a_time() {
        let mut producers = Producers::default();
        assert!(producers.join(1, "same", Mode::Shared, Some(0)).is_ok());
        assert_eq!(producers.join(2, "same", Mode::Shared, None).unwrap_err().kind, Kind::ProducerBusy);
        producers.leave(1, "same");
        assert!(producers.join(2, "same", Mode::Shared, None).is_ok());
    }
}
