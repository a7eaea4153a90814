//! Judges a change to one object by the rules that brokers use, from objects alone.

use geminga_api::erasure::{DEFAULT_DELAY_SECONDS, Limits};
use geminga_api::policies::Policies;
use geminga_crds::{DeletionPolicy, Duration, Object, ObjectId, Tenant, Topic, TopicNamespace};

use super::{Erasure, Objects};
use crate::plan::describe_cuts;

pub(super) fn of_update(old: &Object, new: &Object, live: &Objects, applied: &Objects) -> Option<Erasure> {
    let cuts = limits(old, live)?.cuts(&limits(new, applied)?);
    (!cuts.is_empty()).then(|| Erasure::Certain(format!("{}: {}", when(old, live), describe_cuts(&cuts))))
}

pub(super) fn of_removal(old: &Object, live: &Objects) -> Option<Erasure> {
    let what = match old {
        Object::Topic(topic) if topic.spec.deletion_policy == DeletionPolicy::Delete => "the whole topic",
        Object::TopicNamespace(namespace) if namespace.spec.deletion_policy == DeletionPolicy::Delete => {
            "every topic in it that never had a manifest"
        }
        _ => return None,
    };
    Some(Erasure::Certain(format!("{}: {what}, which is hidden at once", when(old, live))))
}

/// A new object adopts whatever has its name.
pub(super) fn of_creation(new: &Object, live: &Objects, applied: &Objects) -> Option<Erasure> {
    if let Some(orphan) = orphan_named_as(new, live, applied) {
        return Some(Erasure::Possible(format!(
            "after the delay: it adopts the orphan {orphan}, whose limits may be higher"
        )));
    }
    let Object::Topic(topic) = new else { return None };
    let cuts = Limits::of(&inherited(namespace_of(topic, live)?)).cuts(&limits(new, applied)?);
    let when = when(new, live);
    (!cuts.is_empty())
        .then(|| Erasure::Possible(format!("{when}, if a client has made this topic: {}", describe_cuts(&cuts))))
}

fn limits(object: &Object, among: &Objects) -> Option<Limits> {
    Some(match object {
        Object::Tenant(tenant) => {
            Limits { storage_bytes: tenant.spec.to_api().quota.storage_bytes, ..Limits::default() }
        }
        Object::TopicNamespace(namespace) => {
            Limits { delay_seconds: delay(namespace), ..Limits::of(&inherited(namespace)) }
        }
        Object::Topic(topic) => {
            Limits::of(&topic.spec.to_api().policies.or(&namespace_of(topic, among).map(inherited).unwrap_or_default()))
        }
        _ => return None,
    })
}

fn inherited(namespace: &TopicNamespace) -> Policies {
    namespace.spec.to_api().policies
}

fn delay(namespace: &TopicNamespace) -> u64 {
    namespace.spec.to_api().erasure_delay_seconds.unwrap_or(DEFAULT_DELAY_SECONDS)
}

/// By the delay that is declared now, since a lower one would itself wait.
fn when(object: &Object, live: &Objects) -> String {
    let seconds = match object {
        Object::Topic(topic) => namespace_of(topic, live).map(delay),
        Object::TopicNamespace(namespace) => Some(delay(namespace)),
        _ => live
            .values()
            .filter_map(|other| match other {
                Object::TopicNamespace(namespace) if namespace.spec.tenant == object.id().name => {
                    Some(delay(namespace))
                }
                _ => None,
            })
            .max(),
    };
    match seconds {
        Some(0) => "at once".to_owned(),
        Some(seconds) => format!("after {}", Duration { seconds }),
        None => "after the delay".to_owned(),
    }
}

fn orphan_named_as(object: &Object, live: &Objects, applied: &Objects) -> Option<String> {
    let namespace = match object {
        Object::TopicNamespace(namespace) => namespace,
        Object::Topic(topic) => namespace_of(topic, applied)?,
        _ => return None,
    };
    let tenant = tenant_of(namespace, live)?;
    let parent = namespace.pulsar_name(tenant).ok()?;
    let name = match object {
        Object::Topic(topic) => topic.pulsar_name(&parent).ok()?.to_string(),
        _ => parent.to_string(),
    };
    tenant.status.as_ref()?.orphans.contains(&name).then_some(name)
}

fn namespace_of<'a>(topic: &Topic, among: &'a Objects) -> Option<&'a TopicNamespace> {
    let (namespace, name) = (topic.metadata.namespace.clone(), topic.spec.topic_namespace.clone());
    match among.get(&ObjectId { kind: "TopicNamespace".to_owned(), namespace, name })? {
        Object::TopicNamespace(namespace) => Some(namespace),
        _ => None,
    }
}

fn tenant_of<'a>(namespace: &TopicNamespace, among: &'a Objects) -> Option<&'a Tenant> {
    match among.get(&ObjectId { kind: "Tenant".to_owned(), namespace: None, name: namespace.spec.tenant.clone() })? {
        Object::Tenant(tenant) => Some(tenant),
        _ => None,
    }
}
