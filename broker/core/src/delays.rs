//! Which of a partition's entries are not yet due. All of its subscriptions share this one index.
//!
//! It is a priority queue that lives mostly on disk: once enough delays gather, they are sorted and written as
//! blocks, and a block is read back when its first one falls due. An entry then costs about one bit of memory.
//!
//! Invariant: each offset in `waiting` is in `recent` or in a block, and a block stays listed until its last
//! delay has passed.

use std::collections::BTreeSet;

use bytes::Bytes;
use prost::Message as _;
use roaring::RoaringTreemap;

use crate::{Error, Kind, Millis};

const SPILL_DELAYS: usize = 16_384;
const BLOCK_DELAYS: usize = 512;
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Delays {
    pub(crate) waiting: RoaringTreemap,
    /// Due time and offset of those that are in no block.
    pub(crate) recent: BTreeSet<(Millis, u64)>,
    /// First due time, and offset in the delay log, of blocks not yet read.
    unread: BTreeSet<(Millis, u64)>,
    /// Last due time, and offset in the delay log, of blocks now in `loaded`.
    read: BTreeSet<(Millis, u64)>,
    loaded: BTreeSet<(Millis, u64)>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Block {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(uint64, repeated, tag = "2")]
    due: Vec<Millis>,
    #[prost(uint64, repeated, tag = "3")]
    offsets: Vec<u64>,
}

impl Delays {
    pub fn waiting(&self) -> &RoaringTreemap {
        &self.waiting
    }

    pub fn add(&mut self, offset: u64, due: Millis) {
        self.waiting.insert(offset);
        self.recent.insert((due, offset));
    }

    pub fn should_spill(&self) -> bool {
        self.recent.len() >= SPILL_DELAYS
    }

    /// Records to append to the delay log at `log_end`. They must be durable before the next checkpoint.
    pub fn spill(&mut self, log_end: u64) -> Vec<Bytes> {
        let sorted = Vec::from_iter(std::mem::take(&mut self.recent));
        let blocks = sorted.chunks(BLOCK_DELAYS).zip(log_end..).map(|(delays, place)| {
            self.unread.insert((delays[0].0, place));
            let (due, offsets) = delays.iter().copied().unzip();
            Block { format: FORMAT, due, offsets }.encode_to_vec().into()
        });
        blocks.collect()
    }

    /// When there is next something to do.
    pub fn next_due(&self) -> Option<Millis> {
        [&self.recent, &self.unread, &self.loaded].into_iter().filter_map(|set| Some(set.first()?.0)).min()
    }

    /// The place in the delay log of a block to pass to [`Self::load`].
    pub fn block_due(&self, now: Millis) -> Option<u64> {
        self.unread.first().filter(|(due, _)| *due <= now).map(|(_, place)| *place)
    }

    /// Takes the block that [`Self::block_due`] just named.
    pub fn load(&mut self, record: Bytes) -> Result<(), Error> {
        let block = Block::decode(record).map_err(|_| Kind::Storage.because("a delay block cannot be decoded"))?;
        if block.format != FORMAT {
            return Err(crate::newer_format("a delay block", block.format));
        }
        if let (Some((_, place)), Some(last)) = (self.unread.pop_first(), block.due.last()) {
            self.read.insert((*last, place));
        }
        self.loaded.extend(block.due.into_iter().zip(block.offsets));
        Ok(())
    }

    /// Moves the offsets that have fallen due into `released`.
    pub fn release(&mut self, now: Millis, released: &mut RoaringTreemap) {
        for set in [&mut self.recent, &mut self.loaded] {
            let due = set.extract_if(..=(now, u64::MAX), |_| true);
            released.extend(due.map(|(_, offset)| offset).filter(|offset| self.waiting.remove(*offset)));
        }
        self.read = self.read.split_off(&(now + 1, 0));
    }

    /// Forgets entries that the log no longer has.
    pub fn trim(&mut self, start: u64) {
        self.waiting.remove_range(..start);
        if self.waiting.is_empty() {
            *self = Self::default();
        }
    }

    /// Blocks still needed, each with a time by which to read it. After a restart, read ones are read again at once.
    pub fn blocks(&self) -> impl Iterator<Item = (Millis, u64)> {
        self.unread.iter().copied().chain(self.read.iter().map(|(_, place)| (0, *place)))
    }

    pub(crate) fn restore_blocks(&mut self, blocks: impl Iterator<Item = (Millis, u64)>) {
        self.unread.extend(blocks);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_entry_is_released_once_and_on_time_through_spills_and_restarts(
            steps in prop::collection::vec((0u8..8, 1u64..40), 0..120),
        ) {
            let (mut delays, mut log, mut model) = (Delays::default(), Vec::new(), Vec::new());
            let mut now = 0;
            for (offset, (step, amount)) in (0..).zip(steps.into_iter().chain([(7, 1000)])) {
                match step {
                    0..=3 => {
                        delays.add(offset, now + amount);
                        model.push((now + amount, offset));
                    }
                    4 => log.extend(delays.spill(log.len() as u64)),
                    5 => {
                        let Delays { waiting, recent, .. } = delays.clone();
                        let mut restored = Delays { waiting, recent, ..Delays::default() };
                        restored.restore_blocks(delays.blocks());
                        delays = restored;
                    }
                    _ => {
                        now += amount / 4;
                        while let Some(place) = delays.block_due(now) {
                            delays.load(log[place as usize].clone()).unwrap();
                        }
                        let mut released = RoaringTreemap::new();
                        delays.release(now, &mut released);
                        let due = model.extract_if(.., |(due, _)| *due <= now).map(|(_, offset)| offset);
                        prop_assert_eq!(released, due.collect::<RoaringTreemap>());
                        prop_assert_eq!(delays.next_due(), model.iter().map(|(due, _)| *due).min());
                    }
                }
            }
            prop_assert_eq!(delays, Delays::default());
        }
    }
}
