//! Pulsar's permission calls, for namespaces and topics that no manifest owns. Those that one does take Grants.

use std::collections::{BTreeMap, BTreeSet};

use geminga_api::access::Action;
use geminga_core::Kind;
use geminga_core::rights::Permissions;
use serde_json::{Value, json};

use super::body::parse;
use super::table::Right::TenantAdmin;
use super::table::{NAMESPACE, TOPIC};
use super::{Answer, Call, Failure, Table, done, namespaces, quoted, reply, unsupported};
use crate::directory::records::{self, NamespaceRecord};

const NAMES: [(Action, &str); 2] = [(Action::Produce, "produce"), (Action::Consume, "consume")];

pub fn add(table: &mut Table) {
    for base in [NAMESPACE, TOPIC] {
        let mut section = table.under(base);
        section.add("GET /permissions", TenantAdmin, get);
        section.add("POST /permissions/{role}", TenantAdmin, async |call| set(&call, actions(call.json()?)?).await);
        section.add("DELETE /permissions/{role}", TenantAdmin, async |call| set(&call, BTreeSet::new()).await);
    }
}

/// The `auth_policies` of a namespace's policies.
pub fn document(record: &NamespaceRecord) -> Value {
    let by_topic: BTreeMap<_, _> =
        record.topic_permissions.iter().map(|(topic, roles)| (topic, spelt(roles))).collect();
    json!({"namespace_auth": spelt(&in_force(record)), "destination_auth": by_topic, "subscription_auth_roles": {}})
}

pub fn actions(value: Value) -> Result<BTreeSet<Action>, Failure> {
    let action = |name: &String| {
        let found = NAMES.iter().find(|(_, known)| known == name).map(|(action, _)| *action);
        found.ok_or_else(|| {
            unsupported(format!("the action {} is not supported; grant produce or consume", quoted(name)))
        })
    };
    parse::<BTreeSet<String>>(value, "a role's actions")?.iter().map(action).collect()
}

/// A topic's include its namespace's.
async fn get(call: Call) -> Answer {
    let record = call.region.directory.namespace(call.namespace())?;
    let mut all = in_force(&record);
    let own = call.scope.topic.as_ref().and_then(|topic| record.topic_permissions.get(&topic.topic()));
    for (role, actions) in own.into_iter().flatten() {
        all.entry(role.clone()).or_default().extend(actions);
    }
    reply(spelt(&all))
}

async fn set(call: &Call, actions: BTreeSet<Action>) -> Answer {
    let (directory, topic) = (&call.region.directory, call.scope.topic.as_ref().map(|topic| topic.topic()));
    let owner = match &topic {
        Some(topic) => records::owner(&directory.topic(topic).await?.claim).cloned(),
        None => records::owner(&directory.namespace(call.namespace())?.claim).cloned(),
    };
    if let Some(owner) = owner {
        let why = format!("{owner} owns it, so its rights are kept in Git; apply a Grant instead");
        return Err(Kind::NotAllowed.because(why).into());
    }
    let role = call.segment("role").to_owned();
    let edit = |record: &mut NamespaceRecord| {
        let roles = topic.map_or(&mut record.permissions, |topic| record.topic_permissions.entry(topic).or_default());
        roles.insert(role, actions);
        roles.retain(|_, actions| !actions.is_empty());
        record.topic_permissions.retain(|_, roles| !roles.is_empty());
    };
    namespaces::change(&call.region, call.namespace(), edit).await?;
    done()
}

fn in_force(record: &NamespaceRecord) -> Permissions {
    if records::owner(&record.claim).is_none() { record.permissions.clone() } else { Permissions::new() }
}

fn spelt(permissions: &Permissions) -> BTreeMap<&str, Vec<&'static str>> {
    let names = |actions: &BTreeSet<Action>| {
        NAMES.iter().filter(|(one, _)| actions.contains(one)).map(|(_, name)| *name).collect()
    };
    permissions.iter().map(|(role, actions)| (role.as_str(), names(actions))).collect()
}
