//! Every change to a tenant, namespace or topic goes through here: checked, stored, then put into effect.
//!
//! An `edit` gets the record, or `None` if there is none, and leaves what there should be.

use std::sync::Arc;

use geminga_api::control::Target;
use geminga_api::names::{NamespaceName, TopicName, check_segment};
use geminga_core::{Error, Kind};

use super::records::{self, Claim, NamespaceRecord, TenantRecord, TopicRecord};
use super::rules;
use crate::partition::Place;
use crate::region::{Region, now};

/// What a peer replicates counts against quota, but is never refused by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    Here,
    Peer,
    /// A manifest or an erasure: only these may touch a hidden topic.
    Steward,
}

impl Region {
    pub async fn change_tenant<T>(
        self: &Arc<Self>,
        name: &str,
        edit: impl FnOnce(&mut Option<TenantRecord>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        check_segment(name, "tenant name")?;
        let directory = &self.directory;
        let writing = directory.writing.lock().await;
        let old = directory.tenant(name).ok().map(Arc::unwrap_or_clone);
        let mut new = old.clone();
        let result = edit(&mut new)?;
        if new == old {
            return Ok(result);
        }
        match &new {
            Some(record) => rules::check_tenant(&record.spec)?,
            None if directory.namespaces(Some(name)).is_empty() => {}
            None => return Err(Kind::InUse.because("The tenant still has active namespaces; delete them first")),
        }
        directory.put(records::tenant_key(name), new.as_ref()).await?;
        self.note_drift(old.as_ref().map(|old| &old.claim), new.as_ref().map(|new| &new.claim));
        self.accounts.of(name).books().held_storage_bytes = new.as_ref().and_then(TenantRecord::held_storage_bytes);
        self.accounts.of(name).set_quota(new.as_ref().map(|record| record.spec.quota).unwrap_or_default());
        // The operator then tries again the topics that did not fit.
        let cap = |record: &Option<TenantRecord>| record.as_ref().and_then(|record| record.spec.quota.partitions);
        if cap(&old).is_some() && cap(&old) != cap(&new) {
            directory.memory.write().revision = rand::random();
        }
        let is_orphan = new.as_ref().is_some_and(|record| records::is_orphan(&record.claim));
        directory.memory.write().note_orphan(name, Target::Tenant(name.to_owned()), is_orphan);
        match new {
            Some(record) => directory.memory.write().tenants.insert(name.to_owned(), Arc::new(record)),
            None => directory.memory.write().tenants.remove(name),
        };
        drop(writing);
        self.access.note_rights_changed();
        self.refresh(name, |topic| topic.tenant() == name).await;
        Ok(result)
    }

    pub async fn change_namespace<T>(
        self: &Arc<Self>,
        name: &NamespaceName,
        edit: impl FnOnce(&mut Option<NamespaceRecord>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let directory = &self.directory;
        let writing = directory.writing.lock().await;
        directory.tenant(name.tenant())?;
        let old = directory.namespace(name).ok().map(Arc::unwrap_or_clone);
        let mut new = old.clone();
        let result = edit(&mut new)?;
        if new == old {
            return Ok(result);
        }
        if let Some(record) = &new {
            rules::check_namespace(old.as_ref().map(|old| &old.spec), &record.spec)?;
        } else if !directory.stored_topics(name).await?.is_empty() {
            let why = "Cannot delete non empty namespace; delete its topics first, and any that await erasure";
            return Err(Kind::InUse.because(why));
        }
        directory.put(records::namespace_key(name), new.as_ref()).await?;
        self.note_drift(old.as_ref().map(|old| &old.claim), new.as_ref().map(|new| &new.claim));
        directory.memory.write().note_namespace(name, new);
        drop(writing);
        self.access.note_rights_changed();
        self.refresh(name.tenant(), |topic| topic.namespace() == name).await;
        Ok(result)
    }

    /// `name` may be a partition's, and means its whole topic. Leaving `None` erases the topic's messages.
    pub async fn change_topic<T>(
        self: &Arc<Self>,
        name: &TopicName,
        edit: impl FnOnce(&mut Option<TopicRecord>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.change_topic_for(Asker::Here, name, edit).await
    }

    pub(super) async fn change_even_hidden_topic<T>(
        self: &Arc<Self>,
        name: &TopicName,
        edit: impl FnOnce(&mut Option<TopicRecord>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.change_topic_for(Asker::Steward, name, edit).await
    }

    pub(super) async fn change_topic_for<T>(
        self: &Arc<Self>,
        asker: Asker,
        name: &TopicName,
        edit: impl FnOnce(&mut Option<TopicRecord>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (directory, name) = (&self.directory, &name.topic());
        let writing = directory.writing.lock().await;
        directory.namespace(name.namespace())?;
        let stored = directory.topic_record(name).await?;
        let old = stored.clone().filter(|record| !record.is_erased);
        if asker != Asker::Steward {
            directory.check_not_hidden(name, old.as_ref(), Kind::NotAllowed)?;
        }
        let mut new = old.clone();
        let result = edit(&mut new)?;
        if new == old {
            return Ok(result);
        }
        let (incarnation, least_tick) = stored.as_ref().map_or((0, 0), |old| (old.incarnation, old.least_tick));
        let new = match new {
            Some(record) => {
                rules::check_topic(name, old.as_ref(), &record)?;
                let added = record.partitions.max(1) - old.as_ref().map_or(0, |old| old.partitions.max(1));
                if added > 0 && asker != Asker::Peer {
                    let has = directory.census(name.tenant(), |census| census.partitions);
                    self.accounts.of(name.tenant()).check_partitions(has + u64::from(added))?;
                }
                // A link creates a topic with its sender's incarnation.
                TopicRecord { incarnation: incarnation.max(record.incarnation), least_tick, ..record }
            }
            None => TopicRecord {
                is_erased: true,
                incarnation: incarnation + 1,
                least_tick: least_tick.max(geminga_core::ids::tick(now())) + 1,
                ..TopicRecord::default()
            },
        };
        directory.put(records::topic_key(name), Some(&new)).await?;
        self.note_drift(old.as_ref().map(|old| &old.claim), Some(&new.claim));
        directory.memory.write().note_topic(name, old.as_ref(), &new);
        drop(writing);

        let Some(old) = old else { return Ok(result) };
        if new.is_erased && directory.tenant(name.tenant()).is_ok_and(|tenant| tenant.spec.quota.partitions.is_some()) {
            directory.memory.write().revision = rand::random();
        }
        if new.is_erased || new.declared().is_some() {
            self.drop_topic_permissions(name).await?;
        }
        let partitions = name.partitions(old.partitions);
        self.accounts.of(name.tenant()).revisit_these(&partitions, incarnation);
        self.partitions.refresh_these(&partitions).await;
        if new.is_erased {
            for name in partitions {
                Place { name, incarnation }.erase(self).await?;
            }
            directory.erase_schemas(name, incarnation).await?;
        }
        Ok(result)
    }

    /// With no operator, the broker starts as Pulsar's standalone does.
    pub async fn seed_standalone(self: &Arc<Self>) -> Result<(), Error> {
        if self.config.control.is_some() || self.directory.region.borrow().is_seeded {
            return Ok(());
        }
        self.change_tenant("public", |record| Ok(_ = record.get_or_insert_default())).await?;
        let name = NamespaceName::new("public", "default")?;
        self.change_namespace(&name, |record| Ok(_ = record.get_or_insert_default())).await?;
        self.directory.change_region(|record| Ok(std::mem::replace(&mut record.is_seeded, true))).await.map(drop)
    }

    pub(super) async fn refresh(&self, tenant: &str, affected: impl Fn(&TopicName) -> bool) {
        self.accounts.of(tenant).revisit(&affected);
        self.partitions.refresh(affected).await;
    }

    /// Something owned changed, or went, and its manifest was not the cause: tell the operator to look.
    fn note_drift<S: PartialEq>(&self, old: Option<&Option<Claim<S>>>, new: Option<&Option<Claim<S>>>) {
        if old.and_then(records::owner).is_some() && new.is_none_or(|new| new.is_none() || Some(new) == old) {
            self.directory.memory.write().revision = rand::random();
        }
    }
}
