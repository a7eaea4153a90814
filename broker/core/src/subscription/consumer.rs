//! One consumer's standing in a subscription.

use std::ops::RangeInclusive;

use roaring::RoaringTreemap;

use crate::wire::pb::command_subscribe::SubType;
use crate::{ClientKey, Millis};

/// What a consumer asks for when it joins.
#[derive(Debug, Clone)]
pub struct Terms {
    pub name: String,
    pub mode: SubType,
    /// Lower is served first.
    pub priority: i32,
    pub read_compacted: bool,
    pub epoch: Option<u64>,
    /// Key_Shared only. Unset, the broker deals out the hashes.
    pub hash_ranges: Option<Vec<RangeInclusive<i32>>>,
    /// Key_Shared only: a key may move while its last owner still holds some of its messages.
    pub out_of_order: bool,
}

#[derive(Debug)]
pub struct Consumer {
    pub key: ClientKey,
    pub terms: Terms,
    /// Negative after a batch larger than what was left.
    pub permits: i64,
    /// Messages delivered and not acknowledged. Shared and Key_Shared only.
    pub unacked: u64,
    /// Its connection has all that it can take for now.
    pub is_congested: bool,
    /// The entries that make up `unacked`.
    pub(super) held: RoaringTreemap,
    /// Entries routed to it that it cannot take yet.
    pub(super) queue: RoaringTreemap,
    pub(super) isolation: Isolation,
}

/// How a consumer is kept to one entry at a time while it handles a suspect; see [`super::suspects`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Isolation {
    No,
    /// Since this time it has had a suspect in hand or next in line, so it gets nothing until it holds nothing.
    Since(Millis),
    /// It did not settle anything in time, and may need several messages before it acknowledges one.
    Waived,
}

impl Consumer {
    pub(super) fn new(key: ClientKey, terms: Terms) -> Self {
        Self {
            key,
            terms,
            permits: 0,
            unacked: 0,
            is_congested: false,
            held: RoaringTreemap::new(),
            queue: RoaringTreemap::new(),
            isolation: Isolation::No,
        }
    }

    /// `max_unacked` of 0 is no cap.
    pub fn is_at_cap(&self, max_unacked: u32) -> bool {
        max_unacked > 0 && self.unacked >= u64::from(max_unacked)
    }

    pub(super) fn is_ready(&self, max_unacked: u32) -> bool {
        self.permits > 0
            && !self.is_congested
            && !self.is_at_cap(max_unacked)
            && !matches!(self.isolation, Isolation::Since(_))
    }
}
