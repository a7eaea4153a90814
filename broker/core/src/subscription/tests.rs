use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::compaction::Compacted;
use crate::wire::{Message, pb};

struct Rig {
    subscription: Subscription,
    log: Vec<Message>,
    delayed: RoaringTreemap,
    compacted: Option<Compacted>,
    max_unacked: u32,
    now: Millis,
    last_key: ClientKey,
}

fn terms(mode: SubType) -> Terms {
    let name = String::new();
    Terms { name, mode, priority: 0, read_compacted: false, epoch: None, hash_ranges: None, out_of_order: false }
}

impl Rig {
    fn new(entries: u64) -> Self {
        let subscription = Subscription::new(Cursor::default(), Suspects::default(), None);
        let delayed = RoaringTreemap::new();
        let mut rig =
            Self { subscription, log: Vec::new(), delayed, compacted: None, max_unacked: 0, now: 0, last_key: 0 };
        (0..entries).for_each(|sequence_id| rig.publish(pb::MessageMetadata { sequence_id, ..Default::default() }));
        rig
    }

    fn publish(&mut self, metadata: pb::MessageMetadata) {
        self.log.push(Message::new(&metadata, b""));
    }

    fn join(&mut self, terms: Terms, permits: u32) -> ClientKey {
        self.last_key += 1;
        self.subscription.join(self.last_key, terms).unwrap();
        self.subscription.flow(self.last_key, permits);
        self.last_key
    }

    fn ack(&mut self, offset: u64) {
        self.subscription.ack(&Ack::Entry(offset), self.now);
    }

    fn deliveries(&mut self) -> Vec<(u64, Delivery)> {
        let view = View {
            start: 0,
            end: self.log.len() as u64,
            delayed: &self.delayed,
            compacted: self.compacted.as_ref(),
            max_unacked: self.max_unacked,
            now: self.now,
        };
        let mut delivered = Vec::new();
        while let Some(offset) = self.subscription.wanted(view) {
            assert!(self.subscription.read_size(offset, view) >= 1);
            let delivery = self.subscription.offer(offset, self.log[offset as usize].summary(), view);
            delivered.extend(delivery.map(|delivery| (offset, delivery)));
        }
        delivered
    }

    fn run(&mut self) -> Vec<(u64, ClientKey)> {
        self.deliveries().into_iter().map(|(offset, delivery)| (offset, delivery.consumer)).collect()
    }
}

#[test]
fn shared_consumers_take_turns_and_a_lower_priority_gets_the_overflow() {
    let mut rig = Rig::new(6);
    let spare = rig.join(Terms { priority: 1, ..terms(SubType::Shared) }, 9);
    let (a, b) = (rig.join(terms(SubType::Shared), 2), rig.join(terms(SubType::Shared), 2));
    assert_eq!(rig.run(), [(0, a), (1, b), (2, a), (3, b), (4, spare), (5, spare)]);
}

#[test]
fn a_batch_goes_out_on_one_permit_and_returns_charged_for_its_unacked_messages() {
    let mut rig = Rig::new(0);
    (0..2).for_each(|_| rig.publish(pb::MessageMetadata { num_messages_in_batch: Some(4), ..Default::default() }));
    let consumer = rig.join(terms(SubType::Shared), 1);
    assert_eq!(rig.run(), [(0, consumer)]);
    rig.subscription.ack(&Ack::Part(0, vec![0b1010]), 0);
    assert_eq!(rig.subscription.consumers()[0].unacked, 2);
    rig.subscription.redeliver(consumer, Some(&[0]), None, 0);
    rig.subscription.flow(consumer, 4);
    let again = Delivery { consumer, redeliveries: 1, ack_set: vec![0b1010], epoch: None, messages: 2 };
    assert_eq!(rig.deliveries(), [(0, again)]);
}

#[test]
fn the_unacked_cap_holds_until_an_ack() {
    let mut rig = Rig { max_unacked: 2, ..Rig::new(5) };
    let consumer = rig.join(terms(SubType::Shared), 9);
    assert_eq!(rig.run().len(), 2);
    rig.ack(1);
    assert_eq!(rig.run(), [(2, consumer)]);
}

#[test]
fn failover_spreads_partitions_by_name_and_rewinds_for_the_successor() {
    let mut rig = Rig::new(2);
    rig.subscription.partition = Some(1);
    let named = |name: &str, priority| Terms { name: name.into(), priority, ..terms(SubType::Failover) };
    let (b, a, _spare) = (rig.join(named("b", 0), 9), rig.join(named("a", 0), 9), rig.join(named("0", 1), 9));
    assert_eq!(rig.run(), [(0, b), (1, b)]);
    rig.ack(1);
    rig.subscription.leave(b, Departure::Closed);
    assert_eq!(rig.run(), [(0, a)]);
}

#[test]
fn a_subscription_takes_one_type_at_a_time() {
    let mut rig = Rig::new(0);
    for (first, second) in [(SubType::Exclusive, SubType::Exclusive), (SubType::Shared, SubType::KeyShared)] {
        let holder = rig.join(terms(first), 0);
        assert_eq!(rig.subscription.join(99, terms(second)).unwrap_err().kind, Kind::ConsumerBusy);
        rig.subscription.leave(holder, Departure::Closed);
    }
}

#[test]
fn chunks_stay_with_one_consumer_while_other_messages_pass_them() {
    let mut rig = Rig::new(0);
    for id in 0..3 {
        rig.publish(pb::MessageMetadata { num_chunks_from_msg: Some(3), chunk_id: Some(id), ..Default::default() });
    }
    rig.publish(pb::MessageMetadata::default());
    let (a, b) = (rig.join(terms(SubType::Shared), 2), rig.join(terms(SubType::Shared), 9));
    assert_eq!(rig.run(), [(0, a), (1, a), (3, b)]);
    rig.subscription.flow(a, 1);
    assert_eq!(rig.run(), [(2, a)]);
}

#[test]
fn a_compacted_reader_gets_survivors_and_then_the_tail() {
    let compacted = Compacted { horizon: 5, survivors: [1, 3].into(), ..Compacted::default() };
    let mut rig = Rig { compacted: Some(compacted), ..Rig::new(6) };
    let reader = rig.join(Terms { read_compacted: true, ..terms(SubType::Exclusive) }, 9);
    assert_eq!(rig.run(), [(1, reader), (3, reader), (5, reader)]);
    [1, 3, 5].into_iter().for_each(|offset| rig.ack(offset));
    assert_eq!(rig.subscription.cursor().floor(), 6);
}

#[test]
fn a_moved_key_waits_for_its_last_owner_and_is_named() {
    let mut rig = Rig::new(0);
    let keyed = |key: &str| pb::MessageMetadata { partition_key: Some(key.into()), ..Default::default() };
    let hash = |key: &str| Message::new(&keyed(key), b"").summary().key_hash();
    let mut moving = (0..).map(|n| format!("key-{n}")).filter(|key| hash(key) < 1 << 15);
    let (stuck, free) = (moving.next().unwrap(), moving.next().unwrap());
    let old = rig.join(terms(SubType::KeyShared), 9);
    rig.publish(keyed(&stuck));
    assert_eq!(rig.run(), [(0, old)]);

    let new = rig.join(terms(SubType::KeyShared), 9);
    rig.publish(keyed(&stuck));
    rig.publish(keyed(&free));
    assert_eq!(rig.run(), [(2, new)]);
    let blocked =
        BlockedKey { hash: hash(&stuck), key: Some(stuck), holder: old, unacked_entries: 1, waiting_entries: 1 };
    assert_eq!(rig.subscription.blocked_keys(), [blocked]);
    rig.ack(0);
    assert_eq!(rig.run(), [(1, new)]);
}

/// One worker after another, each dying on `poison` before its grouped acks are sent, until that is dead-lettered.
fn redeliveries_after_a_crash_loop(poison: u64, departure: Departure, crash_takes: Millis) -> Vec<u32> {
    let mut rig = Rig::new(8);
    let mut counts = vec![0; 8];
    for _ in 0..30 {
        let worker = rig.join(terms(SubType::Shared), 5);
        loop {
            let held = rig.deliveries();
            held.iter().for_each(|(offset, delivery)| counts[*offset as usize] = delivery.redeliveries);
            if held.is_empty() {
                return counts;
            }
            if held.iter().any(|(offset, delivery)| *offset == poison && delivery.redeliveries < 3) {
                let done = held.iter().filter(|(offset, _)| departure == Departure::Closed && *offset < poison);
                done.for_each(|(offset, _)| rig.ack(*offset));
                rig.now += crash_takes;
                rig.subscription.tick(rig.now);
                rig.deliveries();
                break;
            }
            held.iter().for_each(|(offset, _)| rig.ack(*offset));
            rig.subscription.flow(worker, held.len() as u32);
        }
        rig.subscription.leave(worker, departure);
    }
    panic!("the crash loop never ended: {counts:?}");
}

#[test]
fn only_the_message_that_crashes_its_consumer_is_counted() {
    for departure in [Departure::Crashed, Departure::Closed] {
        for crash_takes in [0, 60_000] {
            assert_eq!(redeliveries_after_a_crash_loop(2, departure, crash_takes), [0, 0, 3, 0, 0, 0, 0, 0]);
        }
    }
}

#[test]
fn a_consumer_that_acks_only_in_bulk_is_not_starved_by_suspects() {
    let mut rig = Rig::new(3);
    for _ in 0..2 {
        let consumer = rig.join(terms(SubType::Shared), 9);
        rig.run();
        rig.subscription.leave(consumer, Departure::Crashed);
    }
    rig.join(terms(SubType::Shared), 9);
    assert_eq!(rig.run().len(), 1);
    rig.subscription.tick(10_000);
    assert_eq!(rig.run().len(), 2);
}

/// What each consumer was given and has not settled, by offset.
type Held = BTreeMap<u64, ClientKey>;

fn check_deliveries(rig: &mut Rig, held: &mut Held, acked: &BTreeSet<u64>, undelayed: &BTreeSet<u64>) {
    let mode = rig.subscription.mode();
    let hash = |rig: &Rig, offset: u64| rig.log[offset as usize].summary().key_hash();
    let mut permits: BTreeMap<_, _> = rig.subscription.consumers().iter().map(|c| (c.key, c.permits)).collect();
    for (offset, consumer) in rig.run() {
        assert!(!acked.contains(&offset), "{offset} was acknowledged");
        assert_eq!(held.insert(offset, consumer), None, "{offset} is with two consumers");
        let left = permits.get_mut(&consumer).unwrap();
        *left -= 1;
        assert!(*left >= 0);
        assert!(!rig.subscription.is_shared() || !rig.delayed.contains(offset), "{offset} is early");
        let in_lane = |other: &u64| match mode {
            Some(SubType::Shared) => false,
            Some(SubType::KeyShared) => hash(rig, *other) == hash(rig, offset),
            _ => true,
        };
        assert!(held.iter().all(|(other, holder)| !in_lane(other) || *holder == consumer), "a lane is split");
        let mut earlier = undelayed.range(..offset).filter(|other| in_lane(other));
        assert!(earlier.all(|other| acked.contains(other) || held.contains_key(other)), "{offset} jumped the queue");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_is_lost_shared_or_reordered(
        mode in prop::sample::select(vec![SubType::Shared, SubType::KeyShared, SubType::Failover]),
        steps in prop::collection::vec((0u8..16, 0usize..1000), 0..150),
    ) {
        let mut rig = Rig { max_unacked: 6, ..Rig::new(0) };
        let (mut held, mut acked, mut undelayed) = (Held::new(), BTreeSet::new(), BTreeSet::new());
        for (step, pick) in steps {
            let consumers = rig.subscription.consumers();
            let consumer = consumers.get(pick % consumers.len().max(1)).map_or(0, |consumer| consumer.key);
            let in_hand = held.iter().nth(pick % held.len().max(1)).map(|(offset, holder)| (*offset, *holder));
            let (end, active) = (rig.log.len() as u64, rig.subscription.active());
            match (step, in_hand) {
                (0..=4, _) => {
                    rig.publish(pb::MessageMetadata { partition_key: Some((pick % 5).to_string()), ..Default::default() });
                    _ = if step == 0 { rig.delayed.insert(end) } else { undelayed.insert(end) };
                }
                (5, _) => _ = rig.join(Terms { priority: (pick % 2) as i32, ..terms(mode) }, pick as u32 % 4),
                (6, _) => {
                    rig.subscription.leave(consumer, Departure::Crashed);
                    held.retain(|_, holder| *holder != consumer);
                }
                (7..=9, _) => rig.subscription.flow(consumer, 1 + pick as u32 % 3),
                (10 | 11, Some((offset, _))) => {
                    rig.ack(offset);
                    acked.insert(offset);
                }
                (12, Some((offset, holder))) => {
                    rig.subscription.redeliver(holder, Some(&[offset]), None, rig.now);
                    held.retain(|other, _| mode != SubType::Failover && *other != offset);
                }
                (13, _) if end > 0 => {
                    let offset = pick as u64 % end;
                    let (ack, from) = if pick % 3 == 0 { (Ack::Below(offset + 1), 0) } else { (Ack::Entry(offset), offset) };
                    rig.subscription.ack(&ack, rig.now);
                    acked.extend(from..=offset);
                }
                (14, _) => rig.subscription.release(&take(&mut rig.delayed)),
                _ => {
                    rig.now += 4000;
                    rig.subscription.tick(rig.now);
                }
            }
            held.retain(|offset, _| active == rig.subscription.active() && !acked.contains(offset));
            check_deliveries(&mut rig, &mut held, &acked, &undelayed);
        }

        rig.subscription.release(&take(&mut rig.delayed));
        if rig.subscription.consumers().is_empty() {
            rig.join(terms(mode), 0);
        }
        (1..=rig.last_key).for_each(|consumer| rig.subscription.flow(consumer, 1000));
        for _ in 0..=rig.log.len() {
            for offset in take(&mut held).into_keys() {
                rig.ack(offset);
                acked.insert(offset);
            }
            check_deliveries(&mut rig, &mut held, &acked, &undelayed);
        }
        prop_assert_eq!(rig.subscription.cursor().floor(), rig.log.len() as u64);
        prop_assert_eq!((rig.subscription.set_aside, rig.subscription.lanes.len()), (0, 0));
    }
}
