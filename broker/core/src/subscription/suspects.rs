//! Finding the message that keeps crashing its consumer.
//!
//! The broker cannot see which prefetched message was in hand. So each one held at a crash gets a strike, and at
//! two strikes it is a suspect, delivered alone. Only a crash with one entry outstanding raises a redelivery
//! count, which is what sends a message to the dead-letter topic.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;

use crate::Millis;

const SUSPECT_STRIKES: u32 = 2;
const FIRST_PATIENCE: Millis = 10_000;

/// Why a consumer is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// Its connection ended with no goodbye.
    Crashed,
    /// It said goodbye, which a program failing on a message may also do.
    Closed,
    /// The broker closed it.
    Dismissed,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Marks {
    #[prost(uint32, tag = "1")]
    pub redeliveries: u32,
    #[prost(uint32, tag = "2")]
    pub strikes: u32,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Suspects {
    /// Unacknowledged entries only.
    pub marks: BTreeMap<u64, Marks>,
    /// How often a consumer was lost after its isolation had been waived.
    escapes: u32,
}

impl Suspects {
    pub fn new(marks: BTreeMap<u64, Marks>) -> Self {
        Self { marks, escapes: 0 }
    }

    pub(super) fn redeliveries(&self, offset: u64) -> u32 {
        self.marks.get(&offset).map_or(0, |marks| marks.redeliveries)
    }

    pub(super) fn is_suspect(&self, offset: u64) -> bool {
        self.marks.get(&offset).is_some_and(|marks| marks.strikes >= SUSPECT_STRIKES)
    }

    /// How long an isolated consumer may go without settling anything. It grows until it outlasts a slow crash.
    pub(super) fn patience(&self) -> Millis {
        FIRST_PATIENCE * 3u64.pow(self.escapes.min(6))
    }

    pub(super) fn count_redelivery(&mut self, offset: u64) {
        let marks = self.marks.entry(offset).or_default();
        marks.redeliveries = marks.redeliveries.saturating_add(1);
    }

    pub(super) fn note_departure(&mut self, departure: Departure, held: &RoaringTreemap, was_waived: bool) {
        let Some(oldest) = held.min().filter(|_| departure != Departure::Dismissed) else { return };
        if held.len() == 1 && (departure == Departure::Crashed || self.is_suspect(oldest)) {
            self.count_redelivery(oldest);
        }
        self.escapes += u32::from(was_waived);
        // A goodbye flushes grouped acks, so then only the oldest can have been in hand.
        let struck = if departure == Departure::Crashed { usize::MAX } else { 1 };
        for offset in held.iter().take(struck) {
            let marks = self.marks.entry(offset).or_default();
            marks.strikes = SUSPECT_STRIKES.min(marks.strikes + 1);
        }
    }

    pub(super) fn forget(&mut self, offsets: std::ops::Range<u64>) {
        self.marks.extract_if(offsets, |_, _| true).for_each(drop);
        if self.marks.is_empty() {
            self.escapes = 0;
        }
    }
}
