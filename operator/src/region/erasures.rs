//! Which erasures that have waited in full may now go ahead. No I/O.
//!
//! Invariant: one goes ahead only while the objects still ask for it.

use std::sync::Arc;

use geminga_api::control::{Change, RegionState, Target};
use geminga_api::erasure::{Cause, Pending};

use super::ledger::Ledger;
use crate::plan::RegionPlan;

/// Ask only once the broker has everything else in `plan`.
pub(super) fn ripe(state: &RegionState, plan: &RegionPlan, ledger: &Ledger) -> Vec<Arc<Change>> {
    let mut changes = Vec::new();
    for tenant in &state.tenants {
        let has_topics_to_wait_for = |target: &Target| {
            let Target::Namespace(namespace) = target else { return false };
            tenant.pending.iter().any(|other| {
                other.cause == Cause::Deletion
                    && matches!(&other.target, Target::Topic(topic) if topic.namespace() == namespace)
            })
        };
        for Pending { target, owner, cause, .. } in tenant.pending.iter().filter(|pending| pending.is_due) {
            changes.extend(match cause {
                Cause::Cuts(_) => ledger.accepted(owner),
                // An object that is back, but cannot be applied yet, is a revert all the same.
                Cause::Deletion if !plan.declared.is_deleted(owner) || plan.declared.is_claimed(target) => None,
                Cause::Deletion if has_topics_to_wait_for(target) => None,
                Cause::Deletion => Some(Arc::new(Change::FinishDeletion(target.clone()))),
            });
        }
    }
    changes
}

/// What a topic stands to lose also depends on its namespace, so these are judged again when one changes.
pub(super) fn to_review(state: &RegionState, ledger: &Ledger) -> Vec<Arc<Change>> {
    let pending = state.tenants.iter().flat_map(|tenant| &tenant.pending);
    let of_topics = pending.filter(|pending| matches!(pending.target, Target::Topic(_)) && !pending.is_due);
    of_topics.filter_map(|pending| ledger.accepted(&pending.owner)).collect()
}
