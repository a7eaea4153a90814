//! Makes a manifest's change wait if it would erase messages. `geminga_api::erasure` decides; this gathers the facts.
//!
//! Each `guard_` function wraps the edit that applies a manifest, and so runs while nothing else can change.

use geminga_api::control::{Outcome, Owner, Target};
use geminga_api::erasure::{self, Cause, DEFAULT_DELAY_SECONDS, Edit, Hold, Limits, Outlook, Pending};
use geminga_api::names::TopicName;
use geminga_api::policies::Policies;
use geminga_core::Error;

use super::records::{self, Claim, Deletion, NamespaceRecord, TenantRecord, TopicRecord};
use super::{Census, Directory};
use crate::region::{Region, now};

/// For each tenant, in a `RegionState`.
const MAX_PENDING_LISTED: usize = 1000;

impl Region {
    pub(super) fn guard_tenant(
        &self,
        name: &str,
        record: &mut Option<TenantRecord>,
        apply: impl FnOnce(&mut Option<TenantRecord>) -> Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        let (old, outcome) = (record.clone(), apply(record)?);
        let (Some(old), Some(new)) = (old, record) else { return Ok(outcome) };
        let limits = |it: &TenantRecord| Limits { storage_bytes: it.spec.quota.storage_bytes, ..Limits::default() };
        let delays = self.directory.namespaces(Some(name)).into_iter().map(|(_, namespace)| namespace.delay_seconds());
        let edit = Edit {
            before: limits(&old).into(),
            after: limits(new).into(),
            is_adoption: records::owner(&old.claim).is_none(),
            delay_seconds: delays.max().unwrap_or(0),
        };
        Ok(review(&mut new.hold, &edit, outcome))
    }

    pub(super) fn guard_namespace(
        &self,
        record: &mut Option<NamespaceRecord>,
        apply: impl FnOnce(&mut Option<NamespaceRecord>) -> Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        let (old, outcome) = (record.clone(), apply(record)?);
        let (Some(old), Some(new)) = (old, record) else { return Ok(outcome) };
        let limits = |record: &NamespaceRecord, policies: &Policies| Limits {
            delay_seconds: record.declared_delay_seconds(),
            ..Limits::of(&policies.or(&self.config.policies))
        };
        let edit = Edit {
            before: limits(&old, &undrifted(&old.spec.policies, &old.claim, |spec| &spec.policies)).into(),
            after: limits(new, &new.spec.policies).into(),
            is_adoption: records::owner(&old.claim).is_none(),
            delay_seconds: old.delay_seconds(),
        };
        new.deletion = None;
        Ok(review(&mut new.hold, &edit, outcome))
    }

    pub(super) fn guard_topic(
        &self,
        name: &TopicName,
        record: &mut Option<TopicRecord>,
        apply: impl FnOnce(&mut Option<TopicRecord>) -> Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        let (old, outcome) = (record.clone(), apply(record)?);
        let (Some(old), Some(new)) = (old, record) else { return Ok(outcome) };
        let namespace = self.directory.namespace(name.namespace())?;
        let outlook = |policies: &Policies| Outlook {
            now: Limits::of(&policies.or(&self.inherited(&namespace))),
            later: Limits::of(&policies.or(&namespace.spec.policies).or(&self.config.policies)),
        };
        let edit = Edit {
            before: outlook(&undrifted(&old.policies, &old.claim, |spec| &spec.policies)),
            after: outlook(&new.policies),
            is_adoption: records::owner(&old.claim).is_none(),
            delay_seconds: namespace.delay_seconds(),
        };
        Ok(review(&mut new.hold, &edit, outcome))
    }

    /// The topic's, else the namespace's, else the broker's, with whatever waits left out.
    pub(super) fn policies_in_force(&self, topic: &TopicRecord, namespace: &NamespaceRecord) -> Policies {
        erasure::in_force(topic.policies.or(&self.inherited(namespace)), topic.hold.as_ref())
    }

    /// What a topic with no policies of its own gets.
    pub fn inherited(&self, namespace: &NamespaceRecord) -> Policies {
        erasure::in_force(namespace.spec.policies.or(&self.config.policies), namespace.hold.as_ref())
    }
}

fn review(hold: &mut Option<Hold>, edit: &Edit, outcome: Outcome) -> Outcome {
    let old = std::mem::replace(hold, erasure::review(hold.as_ref(), edit, now() / 1000));
    if outcome == Outcome::Unchanged && old != *hold { Outcome::Updated } else { outcome }
}

/// Putting back what a manifest had already set is no new decision, so it does not wait.
fn undrifted<S>(current: &Policies, claim: &Option<Claim<S>>, policies_of: fn(&S) -> &Policies) -> Policies {
    let owned = claim.as_ref().filter(|claim| claim.owner.is_some());
    owned.map_or_else(|| current.clone(), |claim| policies_of(&claim.declared).or(current))
}

impl TenantRecord {
    /// While a lower quota waits, the one that decides when messages that nobody awaits are dropped.
    pub fn held_storage_bytes(&self) -> Option<u64> {
        self.hold.as_ref().map(|hold| hold.floor.storage_bytes.unwrap_or(u64::MAX))
    }
}

impl NamespaceRecord {
    /// The erasure delay in force.
    pub(super) fn delay_seconds(&self) -> u64 {
        self.declared_delay_seconds().max(self.hold.as_ref().map_or(0, |hold| hold.floor.delay_seconds))
    }

    fn declared_delay_seconds(&self) -> u64 {
        self.claim.as_ref().and_then(|claim| claim.declared.erasure_delay_seconds).unwrap_or(DEFAULT_DELAY_SECONDS)
    }
}

/// An orphan's hold never ends, so it is not listed.
pub(super) fn pending(
    target: Target,
    owner: Option<&Owner>,
    hold: Option<&Hold>,
    deletion: Option<&Deletion>,
) -> Option<Pending> {
    let (owner, cause, due_seconds) = match (deletion, owner.zip(hold)) {
        (Some(deletion), _) => (&deletion.owner, Cause::Deletion, deletion.due_seconds),
        (None, Some((owner, hold))) => (owner, Cause::Cuts(hold.cuts.clone()), hold.due_seconds),
        (None, None) => return None,
    };
    Some(Pending { target, owner: owner.clone(), cause, due_seconds, is_due: false })
}

impl Census {
    pub(super) fn note_pending(&mut self, target: Target, pending: Option<Pending>) {
        _ = match pending {
            Some(pending) => self.pending.insert(target, pending),
            None => self.pending.remove(&target),
        };
    }
}

impl Directory {
    /// The tenant's erasures that wait: its own and its namespaces', then its topics' with the soonest first.
    pub fn pending(&self, tenant: &str) -> Vec<Pending> {
        let mut all: Vec<Pending> = self.census(tenant, |census| census.pending.values().cloned().collect());
        if let Ok(record) = self.tenant(tenant) {
            let target = Target::Tenant(tenant.to_owned());
            all.extend(pending(target, records::owner(&record.claim), record.hold.as_ref(), None));
        }
        all.sort_by_key(|pending| (matches!(pending.target, Target::Topic(_)), pending.due_seconds));
        all.truncate(MAX_PENDING_LISTED);
        let now_seconds = now() / 1000;
        all.iter_mut().for_each(|pending| pending.is_due = pending.due_seconds <= now_seconds);
        all
    }
}
