//! Which entry a subscription takes next, and which consumer gets it.

use roaring::RoaringTreemap;

use super::{Consumer, Isolation, Lane, Pending, Subscription, unacked_in};
use crate::compaction::Compacted;
use crate::cursor::Ack;
use crate::wire::Summary;
use crate::{ClientKey, Millis};

/// How many entries may wait for slow consumers and blocked keys before reading ahead stops.
const MAX_SET_ASIDE: u64 = 1_000_000;
const MAX_READ_ENTRIES: u64 = 1000;
/// Entries wanted again are read together if no more than this many lie between them.
const MAX_READ_GAP: u64 = 16;

/// What a subscription needs to know of its partition.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    pub start: u64,
    pub end: u64,
    pub delayed: &'a RoaringTreemap,
    pub compacted: Option<&'a Compacted>,
    /// For each consumer. 0 is no cap.
    pub max_unacked: u32,
    pub now: Millis,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    pub consumer: ClientKey,
    pub redeliveries: u32,
    pub ack_set: Vec<i64>,
    pub epoch: Option<u64>,
    /// The permits that it used.
    pub messages: u32,
}

impl Subscription {
    /// Whether entries below the compaction horizon come from the compacted log.
    pub fn reads_compacted(&self) -> bool {
        self.active_consumer().is_some_and(|consumer| consumer.terms.read_compacted)
    }

    /// The offset to offer next, if a consumer could take something.
    pub fn wanted(&mut self, view: View<'_>) -> Option<u64> {
        if !self.is_shared() {
            self.active_consumer().filter(|consumer| consumer.is_ready(0))?;
            return self.unread(view);
        }
        if !self.consumers.iter().any(|consumer| consumer.is_ready(view.max_unacked)) {
            return None;
        }
        // Lowest first, which is what keeps a key in order.
        while let Some(offset) = self.second_chances(view).filter_map(RoaringTreemap::min).min() {
            if offset >= view.start && !self.cursor.is_acked(offset) {
                return Some(offset);
            }
            self.take_back(offset);
        }
        self.unread(view).filter(|_| self.set_aside < MAX_SET_ASIDE)
    }

    /// How many entries are worth reading from the wanted `offset` on.
    pub fn read_size(&self, offset: u64, view: View<'_>) -> u64 {
        let permits: i64 = self.consumers.iter().map(|consumer| consumer.permits.clamp(0, 1 << 20)).sum();
        let size = permits.unsigned_abs().clamp(1, MAX_READ_ENTRIES);
        if offset >= self.next {
            // Key_Shared may have to look past many entries for one that a free consumer owns.
            return if self.set_aside > 0 { MAX_READ_ENTRIES } else { size };
        }
        let near: RoaringTreemap = self.second_chances(view).flat_map(|set| set.iter().take(size as usize)).collect();
        let mut last = offset;
        for wanted in near {
            if wanted > last + MAX_READ_GAP || wanted >= offset + MAX_READ_ENTRIES {
                break;
            }
            last = wanted;
        }
        last + 1 - offset
    }

    /// Takes the entry that [`Self::wanted`] just named. It is delivered, or set aside for later.
    pub fn offer(&mut self, offset: u64, summary: &Summary, view: View<'_>) -> Option<Delivery> {
        if offset >= self.next {
            self.next = offset + 1;
        } else {
            self.take_back(offset);
        }
        if summary.is_marker() {
            self.ack(&Ack::Entry(offset), view.now);
            return None;
        }
        let is_shared = self.is_shared();
        let lane = if self.keys.is_some() { Some(summary.key_hash().into()) } else { None };
        let lane = lane.or_else(|| (is_shared && summary.is_chunk()).then(|| summary.identity_hash()));
        let index = if is_shared { self.route(offset, lane, summary, view)? } else { self.index_of(self.active?)? };

        let ack_set = self.cursor.ack_set(offset);
        let messages = unacked_in(ack_set, summary.messages());
        let consumer = &mut self.consumers[index];
        consumer.permits -= i64::from(messages);
        if is_shared {
            consumer.unacked += u64::from(messages);
            consumer.held.insert(offset);
            let lane = lane.filter(|_| !consumer.terms.out_of_order);
            self.pending.insert(offset, Pending { consumer: consumer.key, messages, lane });
            if let Some(id) = lane {
                let fresh = || Lane { holder: consumer.key, pending: 0, parked: RoaringTreemap::new(), key: None };
                self.lanes.entry(id).or_insert_with(fresh).pending += 1;
            }
        }
        Some(Delivery {
            consumer: consumer.key,
            redeliveries: self.suspects.redeliveries(offset),
            ack_set: ack_set.to_vec(),
            epoch: consumer.terms.epoch,
            messages,
        })
    }

    fn active_consumer(&self) -> Option<&Consumer> {
        self.consumer(self.active?)
    }

    /// Moves `next` past what need not be read, and gives it if the log has it.
    fn unread(&mut self, view: View<'_>) -> Option<u64> {
        let is_shared = self.is_shared();
        let compacted = view.compacted.filter(|_| self.reads_compacted());
        loop {
            self.next = self.read_position();
            match compacted.filter(|compacted| self.next < compacted.horizon) {
                Some(compacted) => {
                    let survivor = compacted.first_survivor(self.next);
                    // Nobody will acknowledge what compaction dropped, and the floor must get past it.
                    let dropped = self.next..survivor.unwrap_or(compacted.horizon);
                    self.cursor.skip(dropped.clone());
                    self.next = dropped.end;
                    if survivor.is_none() {
                        continue;
                    }
                }
                None if self.next < view.start => {
                    self.cursor.skip(self.next..view.start);
                    self.next = view.start;
                }
                None => {}
            }
            if self.next >= view.end {
                return None;
            }
            if !(self.cursor.is_acked(self.next) || is_shared && view.delayed.contains(self.next)) {
                return Some(self.next);
            }
            self.next += 1;
        }
    }

    /// The sets of offsets, all below `next`, that could be offered now.
    fn second_chances(&self, view: View<'_>) -> impl Iterator<Item = &RoaringTreemap> {
        let consumers = if self.set_aside > 0 { &self.consumers[..] } else { &[] };
        let ready = consumers.iter().filter(move |consumer| consumer.is_ready(view.max_unacked));
        ready.map(|consumer| &consumer.queue).chain([&self.replay])
    }

    fn take_back(&mut self, offset: u64) {
        if !self.replay.remove(offset) && self.consumers.iter_mut().any(|consumer| consumer.queue.remove(offset)) {
            self.set_aside -= 1;
        }
    }

    /// The index of the consumer that takes this entry now. If there is none, the entry has been set aside.
    fn route(&mut self, offset: u64, lane: Option<u32>, summary: &Summary, view: View<'_>) -> Option<usize> {
        // A chunk cannot be acknowledged without its fellows, so it is never held alone.
        let is_suspect = self.suspects.is_suspect(offset) && !summary.is_chunk();
        let held = lane.and_then(|id| self.lanes.get_mut(&id));
        let owner = match (&self.keys, held) {
            (Some(keys), held) => match (keys.owner(lane? as u16), held) {
                (None, _) => {
                    self.set_aside += u64::from(self.unowned.insert(offset));
                    return None;
                }
                (Some(owner), Some(held)) if held.holder != owner && !summary.is_later_chunk() => {
                    held.key = held.key.take().or_else(|| summary.key_text());
                    self.set_aside += u64::from(held.parked.insert(offset));
                    return None;
                }
                (Some(owner), held) => Some(held.map_or(owner, |held| held.holder)),
            },
            (None, held) => held.map(|held| held.holder),
        };
        let index = match owner {
            Some(owner) => self.index_of(owner)?,
            None => self.take_turn(is_suspect, view)?,
        };
        let consumer = &mut self.consumers[index];
        let mut takes_it = consumer.is_ready(view.max_unacked) && consumer.queue.min().is_none_or(|min| offset < min);
        if takes_it && is_suspect && consumer.isolation == Isolation::No {
            consumer.isolation = Isolation::Since(view.now);
            takes_it = consumer.held.is_empty();
        }
        if !takes_it {
            self.set_aside += u64::from(consumer.queue.insert(offset));
        }
        takes_it.then_some(index)
    }

    /// The next ready consumer of the best priority. A suspect goes to the one that will be empty-handed soonest.
    fn take_turn(&mut self, is_suspect: bool, view: View<'_>) -> Option<usize> {
        let count = self.consumers.len();
        let mut best = None;
        for index in (self.turn..self.turn + count).map(|turn| turn % count) {
            let consumer = &self.consumers[index];
            let rank = (consumer.terms.priority, if is_suspect { consumer.unacked } else { 0 });
            if consumer.is_ready(view.max_unacked) && best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, index));
                if rank <= (0, 0) {
                    break;
                }
            }
        }
        let (_, index) = best?;
        self.turn = index + 1;
        Some(index)
    }
}
