//! What exists in a region, and with which policies: the service layer under the control API, REST and lookups.
//!
//! Tenants and namespaces are kept in memory; a topic is read when it is needed. Changes are made one at a time.
//! A change must not be dropped half way, so callers run it in a task that nothing cancels.

mod changes;
mod declare;
mod deletion;
mod grants;
mod holds;
mod orphans;
pub mod records;
mod replicas;
mod rules;
pub mod schemas;
mod settings;
mod topics;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use geminga_api::control::Target;
use geminga_api::erasure::Pending;
use geminga_api::names::{Domain, NamespaceName, TopicName};
use geminga_core::{Error, Kind};
use geminga_stores::{Catalog, Change, Expect, Lifetime, MAX_VALUE_BYTES};
use parking_lot::RwLock;
use records::{GrantRecord, NamespaceRecord, REGION_KEY, RegionRecord, TenantRecord, TopicRecord};
pub use rules::check_policies;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use settings::Settings;
use tokio::sync::{Mutex, watch};

use crate::region::storage_error;

const PAGE: usize = 500;

pub struct Directory {
    catalog: Arc<dyn Catalog>,
    writing: Mutex<()>,
    region: watch::Sender<RegionRecord>,
    memory: RwLock<Memory>,
}

#[derive(Default)]
struct Memory {
    tenants: BTreeMap<String, Arc<TenantRecord>>,
    namespaces: BTreeMap<NamespaceName, Arc<NamespaceRecord>>,
    grants: HashMap<NamespaceName, BTreeMap<String, GrantRecord>>,
    census: HashMap<String, Census>,
    /// Random, and new whenever the operator should apply everything again.
    revision: u64,
}

/// What one tenant has.
#[derive(Debug, Clone, Default)]
pub struct Census {
    pub partitions: u64,
    pub orphans: BTreeSet<Target>,
    pending: BTreeMap<Target, Pending>,
}

impl Directory {
    pub async fn open(catalog: Arc<dyn Catalog>) -> Result<Self, Error> {
        let fresh = RegionRecord { store_id: rand::random(), used_id: None, federation: None, is_seeded: false };
        let region = watch::Sender::new(fresh.clone());
        let directory = Self { catalog, writing: Mutex::new(()), region, memory: RwLock::default() };
        match directory.get(REGION_KEY).await? {
            Some(stored) => _ = directory.region.send_replace(stored),
            None => directory.put(REGION_KEY.to_owned(), Some(&fresh)).await?,
        }
        let mut memory = Memory { revision: rand::random(), ..Memory::default() };
        let tenants: Vec<(String, TenantRecord)> = directory.scan("tenants".to_owned(), None).try_collect().await?;
        for (tenant, record) in tenants {
            for (local, record) in directory.scan(format!("namespaces/{tenant}"), None).try_collect::<Vec<_>>().await? {
                let namespace = NamespaceName::new(&tenant, &local)?;
                for domain in Domain::ALL {
                    let mut topics = std::pin::pin!(directory.topic_records(&namespace, domain, None));
                    while let Some((name, record)) = topics.try_next().await? {
                        memory.note_topic(&name, None, &record);
                    }
                }
                memory.note_namespace(&namespace, Some(record));
            }
            memory.note_orphan(&tenant, Target::Tenant(tenant.clone()), records::is_orphan(&record.claim));
            memory.tenants.insert(tenant, Arc::new(record));
        }
        *directory.memory.write() = memory;
        Ok(directory)
    }

    /// This store's identity and Federation, now and as they change.
    pub fn region(&self) -> watch::Receiver<RegionRecord> {
        self.region.subscribe()
    }

    pub fn revision(&self) -> u64 {
        self.memory.read().revision
    }

    pub fn census<T>(&self, tenant: &str, read: impl FnOnce(&Census) -> T) -> T {
        read(self.memory.read().census.get(tenant).unwrap_or(&Census::default()))
    }

    pub fn tenants(&self) -> BTreeMap<String, Arc<TenantRecord>> {
        self.memory.read().tenants.clone()
    }

    pub fn tenant(&self, name: &str) -> Result<Arc<TenantRecord>, Error> {
        let found = self.memory.read().tenants.get(name).cloned();
        found.ok_or_else(|| Kind::NotFound.because(format!("Tenant does not exist: {name}; create it first")))
    }

    /// Of one tenant, or of all.
    pub fn namespaces(&self, tenant: Option<&str>) -> Vec<(NamespaceName, Arc<NamespaceRecord>)> {
        let memory = self.memory.read();
        let wanted = memory.namespaces.iter().filter(|(name, _)| tenant.is_none_or(|tenant| name.tenant() == tenant));
        wanted.map(|(name, record)| (name.clone(), record.clone())).collect()
    }

    pub fn namespace(&self, name: &NamespaceName) -> Result<Arc<NamespaceRecord>, Error> {
        let found = self.memory.read().namespaces.get(name).cloned();
        found.ok_or_else(|| Kind::NotFound.because(format!("Namespace not found: {name}; create it first")))
    }

    /// The record of the topic that `name` is, or is a partition of, even if it is erased.
    pub async fn topic_record(&self, name: &TopicName) -> Result<Option<TopicRecord>, Error> {
        self.get(&records::topic_key(name)).await
    }

    /// The topic that `name` is, or is an existing partition of.
    pub async fn topic(&self, name: &TopicName) -> Result<TopicRecord, Error> {
        self.namespace(name.namespace())?;
        let exists = |record: &TopicRecord| !record.is_erased && (name.partition().is_none() || record.has(name));
        let record = self.topic_record(name).await?.filter(exists);
        self.check_not_hidden(name, record.as_ref(), Kind::NotFound)?;
        record.ok_or_else(|| no_such_topic(name))
    }

    /// In name order, after the short name `after`. Erased topics are included.
    pub fn topic_records(
        &self,
        namespace: &NamespaceName,
        domain: Domain,
        after: Option<String>,
    ) -> impl Stream<Item = Result<(TopicName, TopicRecord), Error>> + Send + use<> {
        let namespace = namespace.clone();
        self.scan(records::topics_key(&namespace, domain), after).and_then(move |(base, record)| {
            let name = TopicName::new(domain, namespace.clone(), &base);
            std::future::ready(name.map(|name| (name, record)).map_err(Error::from))
        })
    }

    /// The namespace's topics, each with its number of partitions.
    pub async fn topics(&self, namespace: &NamespaceName, domain: Domain) -> Result<Vec<(TopicName, u32)>, Error> {
        let parent = self.namespace(namespace)?;
        let live = |(name, record): (_, TopicRecord)| {
            let is_live = !record.is_erased && record.hidden_by(&parent).is_none();
            std::future::ready(Ok(is_live.then_some((name, record.partitions))))
        };
        self.topic_records(namespace, domain, None).try_filter_map(live).try_collect().await
    }

    /// The origin that this store's entries carry. From the first call on, the region's id cannot change.
    pub async fn fix_origin(&self) -> Result<u64, Error> {
        if self.region.borrow().used_id.is_none() {
            self.change_region(|record| Ok(record.used_id.replace(record.id()))).await?;
        }
        let record = self.region.borrow();
        Ok(geminga_core::entry::origin(record.store_id, record.id()))
    }

    /// Says whether anything changed.
    async fn change_region<T>(&self, edit: impl FnOnce(&mut RegionRecord) -> Result<T, Error>) -> Result<bool, Error> {
        let _writing = self.writing.lock().await;
        let mut record = self.region.borrow().clone();
        edit(&mut record)?;
        if record == *self.region.borrow() {
            return Ok(false);
        }
        self.put(REGION_KEY.to_owned(), Some(&record)).await?;
        self.region.send_replace(record);
        Ok(true)
    }

    async fn get<R: DeserializeOwned>(&self, key: &str) -> Result<Option<R>, Error> {
        let item = self.catalog.get(key).await.map_err(storage_error)?;
        item.map(|item| records::decode(key, &item.value)).transpose()
    }

    /// `None` deletes.
    async fn put<R: Serialize>(&self, key: String, record: Option<&R>) -> Result<(), Error> {
        let expect = Expect::Anything;
        let change = match record.map(records::encode) {
            Some(value) if value.len() > MAX_VALUE_BYTES => {
                return Err(Kind::Invalid.because(format!("the settings of {key} would be over 512 KiB; remove some")));
            }
            Some(value) => Change::Put { key, value, expect, lifetime: Lifetime::Durable },
            None => Change::Delete { key, expect },
        };
        self.catalog.commit(vec![change]).await.map(drop).map_err(storage_error)
    }

    fn scan<R: DeserializeOwned + Send>(
        &self,
        parent: String,
        after: Option<String>,
    ) -> impl Stream<Item = Result<(String, R), Error>> + Send + use<R> {
        let pages = stream::try_unfold((self.catalog.clone(), parent, after), |(catalog, parent, after)| async move {
            let page = catalog.list(&parent, after.as_deref(), PAGE).await.map_err(storage_error)?;
            let Some((last, _)) = page.last() else { return Ok::<_, Error>(None) };
            let after = Some(last.clone());
            let decoded = page.into_iter().map(|(name, item)| records::decode(&name, &item.value).map(|r| (name, r)));
            Ok(Some((stream::iter(decoded.collect::<Vec<_>>()), (catalog, parent, after))))
        });
        pages.try_flatten()
    }
}

impl Memory {
    fn note_namespace(&mut self, name: &NamespaceName, record: Option<NamespaceRecord>) {
        let target = Target::Namespace(name.clone());
        let is_orphan = record.as_ref().is_some_and(|it| records::is_orphan(&it.claim) && it.deletion.is_none());
        self.note_orphan(name.tenant(), target.clone(), is_orphan);
        let pending = record.as_ref().and_then(|it| {
            holds::pending(target.clone(), records::owner(&it.claim), it.hold.as_ref(), it.deletion.as_ref())
        });
        self.census.entry(name.tenant().to_owned()).or_default().note_pending(target, pending);
        match record {
            Some(record) => self.namespaces.insert(name.clone(), Arc::new(record)),
            None => self.namespaces.remove(name),
        };
    }

    fn note_topic(&mut self, name: &TopicName, old: Option<&TopicRecord>, new: &TopicRecord) {
        let count = |record: &TopicRecord| if record.is_erased { 0 } else { u64::from(record.partitions.max(1)) };
        let census = self.census.entry(name.tenant().to_owned()).or_default();
        census.partitions = census.partitions + count(new) - old.map_or(0, count);
        let (target, owner) = (Target::Topic(name.topic()), records::owner(&new.claim));
        let pending = holds::pending(target.clone(), owner, new.hold.as_ref(), new.deletion.as_ref());
        census.note_pending(target.clone(), pending);
        self.note_orphan(name.tenant(), target, records::is_orphan(&new.claim) && new.deletion.is_none());
    }

    fn note_orphan(&mut self, tenant: &str, target: Target, is_orphan: bool) {
        let orphans = &mut self.census.entry(tenant.to_owned()).or_default().orphans;
        _ = if is_orphan { orphans.insert(target) } else { orphans.remove(&target) };
    }
}

pub fn no_such_topic(name: &TopicName) -> Error {
    Kind::NotFound.because(format!("Topic {name} not found; create it first"))
}
