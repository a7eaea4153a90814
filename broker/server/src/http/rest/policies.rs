//! Getting, setting and removing policies on namespaces and topics, from one table.

use std::collections::BTreeMap;

use geminga_api::policies::{AutoCreate, BacklogQuota, Policies, Rate, Retention};
use serde_json::{Map, Value, json};

use super::body::{Fields, parse};
use super::policy_forms::{self as forms, QuotaKind};
use super::table::Right::TenantAdmin;
use super::table::{NAMESPACE, TOPIC};
use super::{Answer, Call, Failure, Table, done, invalid, malformed, namespaces, reply, topics};
use crate::directory::schemas::strategy;
use crate::partition::DEFAULT_MAX_UNACKED;

struct Policy {
    /// The call that sets it on a namespace. GET and DELETE have the same path.
    namespace: &'static str,
    /// Likewise, if Pulsar has it on topics.
    topic: Option<&'static str>,
    /// Its field in a namespace's policies document, if it is there in the same form.
    field: Option<&'static str>,
    /// What Pulsar gives when it is unset. Most have no such value, and answer 204.
    unset: Unset,
    get: fn(&Policies) -> Option<Value>,
    /// `None` removes it.
    set: fn(&mut Policies, Option<Value>) -> Result<(), Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unset {
    Nothing,
    False,
    Undefined,
    Applied,
}

/// Stores what `parse` makes of the value, if there is one.
fn store<T>(slot: &mut Option<T>, value: Option<Value>, parse: fn(Value) -> Result<T, Failure>) -> Result<(), Failure> {
    *slot = value.map(parse).transpose()?;
    Ok(())
}

fn set_strategy(policies: &mut Policies, value: Option<Value>) -> Result<(), Failure> {
    policies.schema_compatibility = value.map(forms::parse_strategy).transpose()?.flatten();
    Ok(())
}

static POLICIES: [Policy; 11] = [
    Policy {
        namespace: "POST /retention",
        topic: Some("POST /retention"),
        field: Some("retention_policies"),
        unset: Unset::Nothing,
        get: |p| p.retention.map(forms::retention),
        set: |p, value| store(&mut p.retention, value, forms::parse_retention),
    },
    Policy {
        namespace: "POST /messageTTL",
        topic: Some("POST /messageTTL"),
        field: Some("message_ttl_in_seconds"),
        unset: Unset::Nothing,
        get: |p| p.message_ttl_seconds.map(forms::int),
        set: |p, value| store(&mut p.message_ttl_seconds, value, |value| forms::parse_amount(value, "the TTL")),
    },
    Policy {
        namespace: "POST /deduplication",
        topic: Some("POST /deduplicationEnabled"),
        field: Some("deduplicationEnabled"),
        unset: Unset::Nothing,
        get: |p| p.deduplication.map(Value::from),
        set: |p, value| store(&mut p.deduplication, value, |value| parse(value, "deduplication")),
    },
    Policy {
        namespace: "POST /maxUnackedMessagesPerConsumer",
        topic: Some("POST /maxUnackedMessagesOnConsumer"),
        field: Some("max_unacked_messages_per_consumer"),
        unset: Unset::Nothing,
        get: |p| p.max_unacked_per_consumer.map(|cap| forms::int(cap.into())),
        set: |p, value| store(&mut p.max_unacked_per_consumer, value, |value| forms::parse_amount(value, "the cap")),
    },
    Policy {
        namespace: "POST /publishRate",
        topic: Some("POST /publishRate"),
        field: None,
        unset: Unset::Nothing,
        get: |p| p.publish_rate.map(forms::rate),
        set: |p, value| store(&mut p.publish_rate, value, forms::parse_rate),
    },
    Policy {
        namespace: "POST /autoTopicCreation",
        topic: None,
        field: Some("autoTopicCreationOverride"),
        unset: Unset::Nothing,
        get: |p| p.auto_create.map(forms::auto_create),
        set: |p, value| store(&mut p.auto_create, value, forms::parse_auto_create),
    },
    Policy {
        namespace: "PUT /compactionThreshold",
        topic: Some("POST /compactionThreshold"),
        field: Some("compaction_threshold"),
        unset: Unset::Nothing,
        get: |p| p.compaction_threshold_bytes.map(forms::long),
        set: |p, value| store(&mut p.compaction_threshold_bytes, value, |v| forms::parse_amount(v, "the threshold")),
    },
    Policy {
        namespace: "PUT /schemaCompatibilityStrategy",
        topic: Some("PUT /schemaCompatibilityStrategy"),
        field: Some("schema_compatibility_strategy"),
        unset: Unset::Undefined,
        get: |p| p.schema_compatibility.map(forms::strategy),
        set: set_strategy,
    },
    Policy {
        namespace: "PUT /schemaAutoUpdateCompatibilityStrategy",
        topic: None,
        field: None,
        unset: Unset::Applied,
        get: |p| p.schema_compatibility.map(forms::older_strategy),
        set: set_strategy,
    },
    Policy {
        namespace: "POST /isAllowAutoUpdateSchema",
        topic: None,
        field: Some("is_allow_auto_update_schema"),
        unset: Unset::Applied,
        get: |p| p.schema_auto_update.map(Value::from),
        set: |p, value| store(&mut p.schema_auto_update, value, |value| parse(value, "auto update")),
    },
    Policy {
        namespace: "POST /schemaValidationEnforced",
        topic: Some("POST /schemaValidationEnforced"),
        field: Some("schema_validation_enforced"),
        unset: Unset::False,
        get: |p| p.schema_required.map(Value::from),
        set: |p, value| store(&mut p.schema_required, value, |value| parse(value, "schema validation")),
    },
];

pub fn add(table: &mut Table) {
    for base in [NAMESPACE, TOPIC] {
        let mut section = table.under(base);
        for policy in &POLICIES {
            let Some(setter) = (if base == TOPIC { policy.topic } else { Some(policy.namespace) }) else { continue };
            let path = setter.trim_start_matches(|c| c != '/');
            // A topic's TTL travels in the query, and Go sends one with a removal too.
            let in_query: &[&str] = if base == TOPIC && path == "/messageTTL" { &["messageTTL"] } else { &[] };
            section.add(&format!("GET {path}"), TenantAdmin, move |call| get(call, policy)).taking(&["applied"]);
            section.add(setter, TenantAdmin, move |call| set(call, policy)).taking(in_query);
            section.add(&format!("DELETE {path}"), TenantAdmin, move |call| put(call, policy, None)).taking(in_query);
        }
        section.add("GET /backlogQuotaMap", TenantAdmin, get_quotas).taking(&["applied"]);
        section.add("POST /backlogQuota", TenantAdmin, |call| put_quota(call, true)).taking(&["backlogQuotaType"]);
        section.add("DELETE /backlogQuota", TenantAdmin, |call| put_quota(call, false)).taking(&["backlogQuotaType"]);
    }
}

/// The part of a namespace's policies document that `policies` fill.
pub fn document(policies: &Policies, here: &str) -> Value {
    let rates: BTreeMap<_, _> = policies.publish_rate.map(|rate| (here, forms::rate(rate))).into_iter().collect();
    let mut document = json!({
        "backlog_quota_map": quota_map(policies),
        "publishMaxMessageRate": rates,
        "schema_compatibility_strategy": "UNDEFINED",
        "schema_validation_enforced": false,
        "offload_threshold": -1,
    });
    for (field, value) in POLICIES.iter().filter_map(|policy| policy.field.zip((policy.get)(policies))) {
        document[field] = value;
    }
    document
}

/// Takes the fields that [`document`] gives.
pub fn from_document(fields: &mut Fields, here: &str) -> Result<Policies, Failure> {
    let mut policies = Policies::default();
    fields.allow("schema_validation_enforced", false);
    fields.allow("schema_auto_update_compatibility_strategy", "Full");
    for policy in &POLICIES {
        if let Some(field) = policy.field {
            (policy.set)(&mut policies, fields.take(field)?)?;
        }
    }
    let older = fields.take("schema_auto_update_compatibility_strategy")?.map(forms::parse_strategy).transpose()?;
    policies.schema_compatibility = policies.schema_compatibility.or(older.flatten());
    policies.publish_rate = forms::parse_rates(fields.require("publishMaxMessageRate")?, here)?;
    for (name, quota) in fields.take::<BTreeMap<String, Value>>("backlog_quota_map")?.unwrap_or_default() {
        let kind = QuotaKind::named(&name)?;
        *quota_slot(&mut policies, kind) = Some(forms::parse_backlog_quota(kind, quota)?);
    }
    Ok(policies)
}

async fn get(call: Call, policy: &Policy) -> Answer {
    let policies = read(&call, call.flag("applied")? || policy.unset == Unset::Applied).await?;
    match ((policy.get)(&policies), policy.unset) {
        (Some(value), _) => reply(value),
        (None, Unset::False) => reply(false),
        (None, Unset::Undefined) if call.scope.topic.is_none() => reply("UNDEFINED"),
        (None, _) => done(),
    }
}

async fn set(call: Call, policy: &Policy) -> Answer {
    let value = call.parameter("messageTTL").map_or_else(|| call.json(), |seconds| Ok(seconds.into()))?;
    if value.is_null() && call.body.trim_ascii().is_empty() {
        return Err(malformed("the call has no value to set; send one, or use DELETE to remove the policy"));
    }
    // Java's older clients remove a policy by setting it to null.
    put(call, policy, Some(value).filter(|value| !value.is_null())).await
}

async fn put(call: Call, policy: &Policy, value: Option<Value>) -> Answer {
    write(&call, Box::new(|policies| (policy.set)(policies, value))).await
}

async fn get_quotas(call: Call) -> Answer {
    reply(quota_map(&read(&call, call.flag("applied")?).await?))
}

async fn put_quota(call: Call, is_set: bool) -> Answer {
    let kind = call.parameter("backlogQuotaType").map_or(Ok(QuotaKind::Size), QuotaKind::named)?;
    let quota = if is_set { Some(forms::parse_backlog_quota(kind, call.json()?)?) } else { None };
    write(&call, Box::new(|policies| Ok(_ = std::mem::replace(quota_slot(policies, kind), quota)))).await
}

fn quota_slot(policies: &mut Policies, kind: QuotaKind) -> &mut Option<BacklogQuota> {
    match kind {
        QuotaKind::Size => &mut policies.backlog_size_quota,
        QuotaKind::Age => &mut policies.backlog_age_quota,
    }
}

fn quota_map(policies: &Policies) -> Map<String, Value> {
    let quotas = QuotaKind::ALL.into_iter().zip([policies.backlog_size_quota, policies.backlog_age_quota]);
    quotas.filter_map(|(kind, quota)| Some((kind.name().to_owned(), forms::backlog_quota(kind, quota?)))).collect()
}

/// What the call's topic or namespace sets itself or, if `applied`, what is in force there.
async fn read(call: &Call, applied: bool) -> Result<Policies, Failure> {
    let namespace = call.region.directory.namespace(call.namespace())?;
    Ok(match &call.scope.topic {
        Some(topic) if applied => call.region.settings(topic).await?.policies.or(&built_in()),
        Some(topic) => call.region.directory.topic(topic).await?.policies,
        None if applied => call.region.inherited(&namespace).or(&built_in()),
        None => namespace.spec.policies.clone(),
    })
}

/// What the broker does where nothing is set.
fn built_in() -> Policies {
    Policies {
        deduplication: Some(false),
        retention: Some(Retention { max_age_seconds: Some(0), max_bytes: Some(0) }),
        message_ttl_seconds: Some(0),
        backlog_size_quota: None,
        backlog_age_quota: None,
        max_unacked_per_consumer: Some(DEFAULT_MAX_UNACKED),
        publish_rate: Some(Rate::default()),
        compaction_threshold_bytes: Some(0),
        schema_compatibility: Some(strategy(&Policies::default())),
        schema_auto_update: Some(true),
        schema_required: Some(false),
        auto_create: Some(AutoCreate { allow: true, partitions: 0 }),
    }
}

type Edit<'a> = Box<dyn FnOnce(&mut Policies) -> Result<(), Failure> + Send + 'a>;

/// An edit that fails must leave the policies as they were.
async fn write(call: &Call, edit: Edit<'_>) -> Answer {
    match &call.scope.topic {
        Some(name) if name.partition().is_some() => {
            return Err(invalid(format!("a partition has its topic's policies; set them on {}", name.topic())));
        }
        Some(_) => topics::change(call, |record| edit(&mut record.policies)).await??,
        None => namespaces::change(&call.region, call.namespace(), |record| edit(&mut record.spec.policies)).await??,
    }
    done()
}
