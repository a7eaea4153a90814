//! Three regions' copies of one partition, joined by links that lose, delay and repeat transfers.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;

use super::*;
use crate::entry::Header;
use crate::wire::pb;

const NAMES: [&str; 3] = ["eu", "us", "asia"];

type Pair = (usize, usize);

#[derive(Debug, Clone)]
enum Event {
    /// For the regions whose bits are set, or for all if none is.
    Publish(usize, u8),
    /// A new channel. What the last one had in flight may still arrive.
    Open(Pair),
    Send(Pair, usize),
    Deliver(Pair),
    /// The receiver fails to store a transfer, and the next ones arrive all the same.
    Lose(Pair),
    DeliverStray(usize),
    Trim(usize),
    /// A crash that takes back the confirmations which were not saved yet.
    Forget(Pair),
    Wipe(usize),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let pair = || (0..3usize, 1..3usize).prop_map(|(from, step)| (from, (from + step) % 3));
    let event = prop_oneof![
        16 => (0..3usize, prop_oneof![Just(0), 0..8u8]).prop_map(|(region, bits)| Event::Publish(region, bits)),
        8 => pair().prop_map(Event::Open),
        24 => (pair(), 1..4usize).prop_map(|(pair, count)| Event::Send(pair, count)),
        16 => pair().prop_map(Event::Deliver),
        3 => pair().prop_map(Event::Lose),
        4 => any::<usize>().prop_map(Event::DeliverStray),
        4 => (0..3usize).prop_map(Event::Trim),
        2 => pair().prop_map(Event::Forget),
        1 => (0..3usize).prop_map(Event::Wipe),
    ];
    prop::collection::vec(event, 0..300)
}

#[derive(Default)]
struct Copy {
    store: u64,
    /// Trimmed entries stay here, for the checks.
    log: Vec<Entry>,
    start: u64,
    tally: Tally,
    shipped: BTreeMap<usize, Shipped>,
    /// By offset and peer, the store whose confirmation let the entry be trimmed.
    trimmed_for: BTreeMap<(u64, usize), u64>,
}

struct Channel {
    sifter: Sifter,
    next: u64,
    flights: VecDeque<(Vec<Carried>, Shipped)>,
    has_lost: bool,
}

#[derive(Default)]
struct World {
    copies: [Copy; 3],
    stores: u64,
    channels: BTreeMap<Pair, Channel>,
    strays: Vec<(usize, Route, Vec<Carried>)>,
}

impl Copy {
    fn push(&mut self, own: u64, (origin, origin_place): (u64, u64), message: Message) {
        let entry = Entry { header: Header { origin, origin_place, ..self.tally.next_header(own, 0, 0) }, message };
        self.tally.add(&entry);
        self.log.push(entry);
    }

    fn take(&mut self, route: Route, entries: Vec<Carried>) -> Result<(), Error> {
        for entry in route.admit(&self.tally, entries)? {
            self.push(route.to, (entry.origin, entry.place), Message::stored(entry.message).unwrap());
        }
        Ok(())
    }

    fn places_of(&self, origin: u64) -> Vec<u64> {
        self.log.iter().filter(|entry| entry.header.origin == origin).map(|entry| entry.header.origin_place).collect()
    }
}

impl World {
    fn origin(&self, region: usize) -> u64 {
        entry::origin(self.copies[region].store, region as u8 + 1)
    }

    fn route(&self, (from, to): Pair) -> Route {
        Route { from: self.origin(from), to: self.origin(to) }
    }

    fn close(&mut self, pair: Pair) {
        let (route, flights) = (self.route(pair), self.channels.remove(&pair).into_iter().flat_map(|old| old.flights));
        self.strays.extend(flights.map(|(entries, _)| (pair.1, route, entries)));
    }

    fn apply(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Publish(region, bits) => {
                let replicate_to = (0..3).filter(|to| bits >> to & 1 == 1).map(|to| NAMES[to].to_owned()).collect();
                let message = Message::new(&pb::MessageMetadata { replicate_to, ..Default::default() }, b"");
                let (origin, copy) = (self.origin(region), &mut self.copies[region]);
                copy.push(origin, (origin, copy.tally.next_place(origin)), message);
            }
            Event::Open(pair @ (from, to)) => {
                self.close(pair);
                let (route, store) = (self.route(pair), self.copies[to].store);
                let (places, copy) = (self.copies[to].tally.origins.clone(), &mut self.copies[from]);
                let shipped = route.resume(copy.shipped.get(&to).copied(), store, &places, &copy.tally);
                assert!(!shipped.is_forked);
                copy.shipped.insert(to, shipped);
                let (sifter, next) = (Sifter::new(route, NAMES[to], places), shipped.end.max(copy.start));
                self.channels.insert(pair, Channel { sifter, next, flights: VecDeque::new(), has_lost: false });
            }
            Event::Send(pair @ (from, to), count) => {
                let (channel, copy) = (self.channels.get_mut(&pair)?, &self.copies[from]);
                assert!(channel.next >= copy.start, "an entry was trimmed before it was sent");
                let page: Vec<_> = copy.log[channel.next as usize..].iter().take(count).collect();
                channel.next += page.len() as u64;
                let entries = page.into_iter().filter_map(|entry| Some(channel.sifter.pick(entry)?.0)).collect();
                let reaches = Shipped { end: channel.next, place: channel.sifter.place(), ..copy.shipped[&to] };
                channel.flights.push_back((entries, reaches));
            }
            Event::Deliver(pair @ (from, to)) => {
                let (route, channel) = (self.route(pair), self.channels.get_mut(&pair)?);
                let (entries, reaches) = channel.flights.pop_front()?;
                let taken = self.copies[to].take(route, entries);
                if !channel.has_lost {
                    taken.expect("a transfer that follows on is taken");
                    self.copies[from].shipped.insert(to, reaches);
                }
            }
            Event::Lose(pair) => {
                let channel = self.channels.get_mut(&pair)?;
                channel.has_lost |= channel.flights.pop_front().is_some();
            }
            Event::DeliverStray(pick) => {
                let (to, route, entries) = self.strays.get(pick % self.strays.len().max(1))?.clone();
                // A connection does not outlive the store at its far end.
                if route.to == self.origin(to) {
                    _ = self.copies[to].take(route, entries);
                }
            }
            Event::Trim(region) => {
                let copy = &mut self.copies[region];
                let start =
                    copy.shipped.values().map(|shipped| shipped.end).min().filter(|_| copy.shipped.len() == 2)?;
                for offset in copy.start..start {
                    copy.trimmed_for.extend(copy.shipped.iter().map(|(to, shipped)| ((offset, *to), shipped.store)));
                }
                copy.start = copy.start.max(start);
            }
            Event::Forget(pair @ (from, to)) => {
                self.close(pair);
                let shipped = self.copies[from].shipped.get_mut(&to)?;
                (shipped.end, shipped.place) = (shipped.end / 2, shipped.place / 2);
            }
            Event::Wipe(region) => {
                pairs().filter(|pair| pair.0 == region || pair.1 == region).for_each(|pair| self.close(pair));
                self.stores += 32;
                self.copies[region] = Copy { store: self.stores, ..Copy::default() };
            }
        }
        Some(())
    }

    /// A refilled region passes on what it gets back, so this takes more than one round.
    fn heal(&mut self) {
        for pair in (0..3).flat_map(|_| pairs()) {
            for event in [Event::Open(pair), Event::Send(pair, usize::MAX), Event::Deliver(pair)] {
                self.apply(event);
            }
        }
    }
}

fn pairs() -> impl Iterator<Item = Pair> {
    (0..3).flat_map(|from| (0..3).map(move |to| (from, to))).filter(|(from, to)| from != to)
}

fn is_for(entry: &Entry, region: usize) -> bool {
    let named = entry.message.open().unwrap().0.replicate_to;
    named.is_empty() || named.iter().any(|name| name == NAMES[region])
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn each_region_gets_what_is_meant_for_it_once_and_in_its_origins_order(events in events()) {
        let mut world = World::default();
        for event in (0..3).map(Event::Wipe).chain(events) {
            world.apply(event);
        }
        world.heal();

        for (region, copy) in world.copies.iter().enumerate() {
            for origin in copy.tally.origins.keys() {
                prop_assert!(copy.places_of(*origin).is_sorted_by(|a, b| a < b), "a repeat in {}", NAMES[region]);
            }
            let is_own = |entry: &Entry| entry.header.origin % 32 == region as u64 + 1;
            prop_assert!(copy.log.iter().all(|entry| is_own(entry) || is_for(entry, region)));
        }
        for (from, to) in pairs() {
            let (sender, receiver, origin) = (&world.copies[from], &world.copies[to], world.origin(from));
            prop_assert_eq!(sender.shipped[&to].end, sender.tally.end);
            let held = receiver.places_of(origin);
            for (entry, offset) in sender.log.iter().zip(0..).filter(|(entry, _)| entry.header.origin == origin) {
                let went_with_a_wipe = sender.trimmed_for.get(&(offset, to)).is_some_and(|by| *by != receiver.store);
                let is_held = held.contains(&entry.header.origin_place);
                prop_assert!(is_held || went_with_a_wipe || !is_for(entry, to), "{} lacks {offset}", NAMES[to]);
            }
        }
    }
}
