//! What a region says of itself, with the fast-moving figures steadied so that status does not churn.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_api::control::{Change, Outcome, Owner, RegionState};

use super::ControlError;
use crate::plan::Declaration;

const MIB: u64 = 1 << 20;

/// Two equal reports lead to the same statuses.
#[derive(Debug, Clone)]
pub struct RegionReport {
    /// `storage_bytes` is approximate, and `unshipped_entries` is zeroed.
    pub state: Result<RegionState, ControlError>,
    /// False while changes are held back because the region does not know its id.
    pub admitted: bool,
    /// The last answer for each object. Answers outlive an outage, because what a broker accepted is stored.
    pub answers: Arc<BTreeMap<Owner, Answer>>,
}

impl RegionReport {
    /// `None` until the broker has seen this very change.
    pub fn outcome(&self, declaration: &Declaration) -> Option<&Outcome> {
        self.answers.get(&declaration.owner)?.to(&declaration.change)
    }
}

impl PartialEq for RegionReport {
    fn eq(&self, other: &Self) -> bool {
        (&self.state, self.admitted) == (&other.state, other.admitted)
            && (Arc::ptr_eq(&self.answers, &other.answers) || self.answers == other.answers)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    pub change: Arc<Change>,
    pub outcome: Outcome,
}

impl Answer {
    pub(super) fn to(&self, change: &Arc<Change>) -> Option<&Outcome> {
        (self.change == *change).then_some(&self.outcome)
    }
}

pub(super) fn steady(mut state: RegionState, last: Option<&RegionState>) -> RegionState {
    let shown: BTreeMap<&str, u64> =
        last.iter().flat_map(|last| &last.tenants).map(|tenant| (tenant.name.as_str(), tenant.storage_bytes)).collect();
    for tenant in &mut state.tenants {
        tenant.storage_bytes = steady_bytes(tenant.storage_bytes, shown.get(tenant.name.as_str()).copied());
    }
    for link in &mut state.links {
        link.unshipped_entries = 0;
    }
    state
}

/// Rounding alone would flap while usage hovers at a step, so a figure stands until it is off by a tenth.
fn steady_bytes(exact: u64, shown: Option<u64>) -> u64 {
    match shown {
        Some(shown) if shown > 0 && exact.abs_diff(shown) <= (shown / 10).max(MIB) => shown,
        _ => round_up(exact),
    }
}

/// To whole MiB, or to whole GiB or TiB from ten of them on.
fn round_up(bytes: u64) -> u64 {
    let unit = [MIB << 20, MIB << 10].into_iter().find(|unit| bytes >= 10 * unit).unwrap_or(MIB);
    bytes.div_ceil(unit).saturating_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_rounded_up_to_a_unit_that_reads_well() {
        let gib = MIB << 10;
        for (exact, rounded) in
            [(0, 0), (1, MIB), (5 * MIB + 1, 6 * MIB), (9 * gib + 1, 9217 * MIB), (20 * gib + 1, 21 * gib)]
        {
            assert_eq!(steady_bytes(exact, None), rounded);
        }
    }

    #[test]
    fn usage_that_hovers_at_a_step_does_not_flap() {
        for step in [0, MIB, 50 * MIB] {
            let shown = steady_bytes(step + 1, None);
            for exact in [step, step + 1, step + 4096] {
                assert_eq!(steady_bytes(exact, Some(shown)), shown);
            }
        }
    }

    #[test]
    fn usage_follows_a_real_change() {
        assert_eq!(steady_bytes(1, Some(0)), MIB);
        assert_eq!(steady_bytes(111 * MIB, Some(100 * MIB)), 111 * MIB);
        assert_eq!(steady_bytes(0, Some(100 * MIB)), 0);
    }
}
