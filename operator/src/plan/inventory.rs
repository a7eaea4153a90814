//! Planning's input: every object that exists, readable or not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_api::control::Owner;
use geminga_crds::{BrokerCluster, DeletionPolicy, Object};
use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::Problem;

pub(super) const UNREADABLE: &str = "Unreadable";

/// Collect it from [`Object`]s, or keep it up to date item by item.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    items: BTreeMap<Owner, Arc<Item>>,
    /// Objects that did not say `Delete` when they were removed. A broker that missed their last edit may think so.
    spared: BTreeSet<Owner>,
}

impl Inventory {
    pub fn insert(&mut self, item: Item) {
        self.spared.remove(&item.owner);
        self.items.insert(item.owner.clone(), Arc::new(item));
    }

    pub fn remove(&mut self, owner: &Owner) {
        let policy = self.items.remove(owner).map(|item| match &item.object {
            Ok(Object::Topic(topic)) => topic.spec.deletion_policy,
            Ok(Object::TopicNamespace(namespace)) => namespace.spec.deletion_policy,
            _ => DeletionPolicy::Retain,
        });
        if policy == Some(DeletionPolicy::Retain) {
            self.spared.insert(owner.clone());
        }
    }

    /// Leaves exactly these items.
    pub fn replace(&mut self, items: impl IntoIterator<Item = impl Into<Item>>) {
        self.items.keys().cloned().collect::<Vec<_>>().iter().for_each(|owner| self.remove(owner));
        items.into_iter().for_each(|item| self.insert(item.into()));
    }

    /// Every object whose `Delete` must not be acted on.
    pub(super) fn undeleted(&self) -> BTreeSet<Owner> {
        self.items.keys().chain(&self.spared).cloned().collect()
    }

    pub fn get(&self, owner: &Owner) -> Option<&Arc<Item>> {
        self.items.get(owner)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.items.values()
    }

    /// Oldest first, so that a newcomer never displaces an object that works.
    pub fn of_kind(&self, kind: &str) -> Vec<&Arc<Item>> {
        let from_first = self.items.range(key(kind, None, "")..).map(|(_, item)| item);
        let mut found: Vec<_> = from_first.take_while(|item| item.owner.kind == kind).collect();
        found.sort_by_key(|item| item.created);
        found
    }
}

impl<T: Into<Item>> FromIterator<T> for Inventory {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut inventory = Self::default();
        items.into_iter().for_each(|item| inventory.insert(item.into()));
        inventory
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    pub owner: Owner,
    /// `metadata.generation`, or 1.
    pub generation: i64,
    pub created: Option<Timestamp>,
    pub object: Result<Object, Problem>,
}

impl Item {
    /// An object that does not parse is still an item, so that it is not taken for deleted.
    pub fn parse(kind: &str, metadata: &ObjectMeta, spec: &Value) -> Self {
        // Only the metadata that planning reads, so that ten thousand objects stay small.
        let ObjectMeta { name, namespace, uid, .. } = metadata;
        let json = json!({"metadata": {"name": name, "namespace": namespace, "uid": uid}, "spec": spec});
        let object = match Object::from_json(kind, &json) {
            Some(parsed) => parsed.map_err(|error| error.to_string()),
            None => Err(format!("there is no kind {kind}")),
        };
        let advise = |cause| format!("{cause}; correct the manifest, or run a version of Geminga that can read it");
        Self::new(kind, metadata, object.map_err(|cause| Problem::stalled(UNREADABLE, advise(cause))))
    }

    fn new(kind: &str, metadata: &ObjectMeta, object: Result<Object, Problem>) -> Self {
        Self {
            owner: key(kind, metadata.namespace.as_deref(), metadata.name.as_deref().unwrap_or_default()),
            generation: metadata.generation.unwrap_or(1),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            object,
        }
    }

    pub fn broker_cluster(&self) -> Option<&BrokerCluster> {
        match &self.object {
            Ok(Object::BrokerCluster(cluster)) => Some(cluster),
            _ => None,
        }
    }
}

impl From<Object> for Item {
    fn from(object: Object) -> Self {
        Self::new(object.kind(), &object.metadata().clone(), Ok(object))
    }
}

pub(super) fn key(kind: &str, namespace: Option<&str>, name: &str) -> Owner {
    Owner { kind: kind.to_owned(), namespace: namespace.map(str::to_owned), name: name.to_owned() }
}
