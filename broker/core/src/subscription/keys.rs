//! Which Key_Shared consumer owns which key hashes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::{ClientKey, Error, Kind};

const SLOTS: usize = 1024;
const SLOT_HASHES: usize = (1 << 16) / SLOTS;

#[derive(Debug)]
pub enum Keys {
    /// The hashes are cut into slots and dealt evenly. A join or a leave moves as few slots as it can.
    Automatic(Vec<ClientKey>),
    /// Ranges that consumers asked for: last hash and owner, by first hash.
    Sticky(BTreeMap<u16, (u16, ClientKey)>),
}

impl Keys {
    pub fn new(is_sticky: bool) -> Self {
        if is_sticky { Self::Sticky(BTreeMap::new()) } else { Self::Automatic(Vec::new()) }
    }

    pub fn owner(&self, hash: u16) -> Option<ClientKey> {
        match self {
            Self::Automatic(slots) => slots.get(usize::from(hash) / SLOT_HASHES).copied(),
            Self::Sticky(ranges) => {
                ranges.range(..=hash).next_back().filter(|(_, (last, _))| hash <= *last).map(|(_, (_, key))| *key)
            }
        }
    }

    /// Changes nothing if it fails.
    pub fn join(&mut self, key: ClientKey, wanted: Option<&[RangeInclusive<i32>]>) -> Result<(), Error> {
        match (self, wanted) {
            (Self::Automatic(slots), None) if slots.is_empty() => slots.resize(SLOTS, key),
            (Self::Automatic(slots), None) => {
                let mut shares = shares(slots);
                let mut mine = 0;
                while let Some(richest) = shares.values_mut().max_by_key(|share| share.len())
                    && richest.len() > mine + 1
                {
                    slots[richest.remove(0)] = key;
                    mine += 1;
                }
            }
            (Self::Sticky(ranges), Some(wanted)) => *ranges = with_ranges(ranges.clone(), key, wanted)?,
            _ => {
                let why = "Subscription is of different type: its consumers use another Key_Shared policy";
                return Err(Kind::ConsumerBusy.because(why));
            }
        }
        Ok(())
    }

    pub fn leave(&mut self, key: ClientKey, remaining: impl Iterator<Item = ClientKey>) {
        match self {
            Self::Sticky(ranges) => ranges.retain(|_, (_, owner)| *owner != key),
            Self::Automatic(slots) => {
                let shares = shares(slots);
                let mut heirs: Vec<_> = remaining.map(|heir| (shares.get(&heir).map_or(0, Vec::len), heir)).collect();
                for slot in shares.get(&key).into_iter().flatten() {
                    let Some((count, heir)) = heirs.iter_mut().min() else { return slots.clear() };
                    *count += 1;
                    slots[*slot] = *heir;
                }
            }
        }
    }

    pub fn ranges_of(&self, key: ClientKey) -> Vec<RangeInclusive<u16>> {
        match self {
            Self::Sticky(ranges) => {
                ranges.iter().filter(|(_, (_, owner))| *owner == key).map(|(first, (last, _))| *first..=*last).collect()
            }
            Self::Automatic(slots) => {
                let mine: Vec<usize> = (0..slots.len()).filter(|slot| slots[*slot] == key).collect();
                let spans = mine.chunk_by(|a, b| a + 1 == *b).map(|span| (span[0], span[0] + span.len()));
                spans.map(|(first, end)| (first * SLOT_HASHES) as u16..=(end * SLOT_HASHES - 1) as u16).collect()
            }
        }
    }
}

fn shares(slots: &[ClientKey]) -> BTreeMap<ClientKey, Vec<usize>> {
    let mut shares: BTreeMap<_, Vec<_>> = BTreeMap::new();
    slots.iter().enumerate().for_each(|(slot, key)| shares.entry(*key).or_default().push(slot));
    shares
}

fn with_ranges(
    mut ranges: BTreeMap<u16, (u16, ClientKey)>,
    key: ClientKey,
    wanted: &[RangeInclusive<i32>],
) -> Result<BTreeMap<u16, (u16, ClientKey)>, Error> {
    if wanted.is_empty() {
        return Err(Kind::ConsumerAssign.because("a sticky Key_Shared consumer must name at least one hash range"));
    }
    for range in wanted {
        let (start, end) = (*range.start(), *range.end());
        let (Ok(first), Ok(last), true) = (u16::try_from(start), u16::try_from(end), start <= end) else {
            return Err(Kind::ConsumerAssign.because(format!("hash range [{start}, {end}] is not within 0 to 65535")));
        };
        if ranges.range(..=last).next_back().is_some_and(|(_, (taken, _))| *taken >= first) {
            return Err(Kind::ConsumerAssign.because(format!("Range conflict: [{start}, {end}] is partly taken")));
        }
        ranges.insert(first, (last, key));
    }
    Ok(ranges)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sticky_ranges_may_not_overlap_and_gaps_have_no_owner() {
        let mut keys = Keys::new(true);
        keys.join(1, Some(&[10..=20])).unwrap();
        for bad in [&[0..=5, 20..=30][..], &[0..=100], &[30..=70_000], &[]] {
            assert_eq!(keys.join(2, Some(bad)).unwrap_err().kind, Kind::ConsumerAssign);
        }
        assert_eq!([0, 10, 20, 21].map(|hash| keys.owner(hash)), [None, Some(1), Some(1), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, ..crate::seeded() })]

        #[test]
        fn shares_stay_even_and_only_the_newcomers_or_leavers_keys_move(toggles in prop::collection::vec(0u64..6, 1..16)) {
            let (mut keys, mut members) = (Keys::new(false), BTreeSet::new());
            let owners = |keys: &Keys| (0..=u16::MAX).step_by(SLOT_HASHES).map(|hash| keys.owner(hash)).collect::<Vec<_>>();
            for key in toggles {
                let before = owners(&keys);
                if members.remove(&key) {
                    keys.leave(key, members.iter().copied());
                } else {
                    keys.join(key, None).unwrap();
                    members.insert(key);
                }
                for (old, new) in before.into_iter().zip(owners(&keys)) {
                    prop_assert!(old == new || old == Some(key) || new == Some(key));
                }
                for member in &members {
                    let share = keys.ranges_of(*member).into_iter().flatten().count() / SLOT_HASHES;
                    prop_assert!(share.abs_diff(SLOTS / members.len()) <= 1);
                }
            }
        }
    }
}
