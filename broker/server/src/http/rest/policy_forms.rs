//! Pulsar's JSON for each policy, to and from ours. Pulsar writes "unlimited" as -1.

use geminga_api::policies::{AutoCreate, BacklogQuota, Rate, Retention, WhenFull};
use geminga_api::schema::Compatibility;
use serde_json::{Value, json};

use super::body::{Fields, parse};
use super::{Failure, invalid, malformed, quoted, unsupported};

const MEBIBYTE: u64 = 1 << 20;
/// Java reads these fields into an `int`, and fails on more.
const MAX_INT: u64 = i32::MAX as u64;

const WHEN_FULL: [(WhenFull, &str); 3] = [
    (WhenFull::HoldProducers, "producer_request_hold"),
    (WhenFull::RejectProducers, "producer_exception"),
    (WhenFull::DropOldest, "consumer_backlog_eviction"),
];

/// Each with its name, and its name in the older `schemaAutoUpdateCompatibilityStrategy`.
const STRATEGIES: [(Compatibility, &str, &str); 8] = [
    (Compatibility::AlwaysIncompatible, "ALWAYS_INCOMPATIBLE", "AutoUpdateDisabled"),
    (Compatibility::AlwaysCompatible, "ALWAYS_COMPATIBLE", "AlwaysCompatible"),
    (Compatibility::Backward, "BACKWARD", "Backward"),
    (Compatibility::Forward, "FORWARD", "Forward"),
    (Compatibility::Full, "FULL", "Full"),
    (Compatibility::BackwardTransitive, "BACKWARD_TRANSITIVE", "BackwardTransitive"),
    (Compatibility::ForwardTransitive, "FORWARD_TRANSITIVE", "ForwardTransitive"),
    (Compatibility::FullTransitive, "FULL_TRANSITIVE", "FullTransitive"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QuotaKind {
    Size,
    Age,
}

impl QuotaKind {
    pub const ALL: [Self; 2] = [Self::Size, Self::Age];

    pub fn name(self) -> &'static str {
        match self {
            Self::Size => "destination_storage",
            Self::Age => "message_age",
        }
    }

    pub fn named(name: &str) -> Result<Self, Failure> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            malformed(format!("{} is not a backlog quota type; use destination_storage or message_age", quoted(name)))
        })
    }
}

pub fn int(amount: u64) -> Value {
    amount.min(MAX_INT).into()
}

pub fn long(amount: u64) -> Value {
    amount.min(i64::MAX as u64).into()
}

pub fn parse_amount<N: TryFrom<i64>>(value: Value, what: &str) -> Result<N, Failure> {
    let amount: i64 = parse(value, what)?;
    amount
        .try_into()
        .map_err(|_| invalid(format!("{what} cannot be {amount}; give 0 to turn it off, or a modest amount")))
}

pub fn retention(retention: Retention) -> Value {
    let in_units = |amount: Option<u64>, unit| amount.map_or(json!(-1), |amount| int(amount.div_ceil(unit)));
    json!({
        "retentionTimeInMinutes": in_units(retention.max_age_seconds, 60),
        "retentionSizeInMB": in_units(retention.max_bytes, MEBIBYTE),
    })
}

pub fn parse_retention(value: Value) -> Result<Retention, Failure> {
    let mut fields = Fields::of(value)?;
    let (minutes, size): (i64, i64) = (fields.require("retentionTimeInMinutes")?, fields.require("retentionSizeInMB")?);
    fields.finish()?;
    if minutes.min(size) < -1 || (minutes == 0) != (size == 0) {
        return Err(invalid(
            "Invalid retention policy: set both limits to 0 to keep nothing, or each to -1 or above 0",
        ));
    }
    let scaled = |amount: i64, unit: u64| u64::try_from(amount).ok().map(|amount| amount.saturating_mul(unit));
    Ok(Retention { max_age_seconds: scaled(minutes, 60), max_bytes: scaled(size, MEBIBYTE) })
}

pub fn backlog_quota(kind: QuotaKind, quota: BacklogQuota) -> Value {
    let (size, time) = match kind {
        _ if quota.limit == u64::MAX => (json!(-1), json!(-1)),
        QuotaKind::Size => (long(quota.limit), json!(-1)),
        QuotaKind::Age => (json!(-1), int(quota.limit)),
    };
    let policy = WHEN_FULL.iter().find(|(known, _)| *known == quota.when_full).map(|(_, name)| name);
    json!({"limit": size, "limitSize": size, "limitTime": time, "policy": policy})
}

pub fn parse_backlog_quota(kind: QuotaKind, value: Value) -> Result<BacklogQuota, Failure> {
    let mut fields = Fields::of(value)?;
    // `limit` is the older name of `limitSize`, and some clients send both.
    let size = fields.take::<i64>("limitSize")?.max(fields.take("limit")?);
    let (time, policy) = (fields.take::<i64>("limitTime")?, fields.require::<String>("policy")?);
    fields.finish()?;
    let (limit, other, names) = match kind {
        QuotaKind::Size => (size, time, ["limitSize", "limitTime"]),
        QuotaKind::Age => (time.map(|time| if time == 0 { -1 } else { time }), size, ["limitTime", "limitSize"]),
    };
    if other.is_some_and(|other| other > 0) {
        let why = format!("a {} quota has no {}; set that with the other backlogQuotaType", kind.name(), names[1]);
        return Err(malformed(why));
    }
    let limit = limit.ok_or_else(|| malformed(format!("a {} quota needs {}; add it", kind.name(), names[0])))?;
    let (when_full, _) = WHEN_FULL.into_iter().find(|(_, name)| *name == policy).ok_or_else(|| {
        malformed(format!("{} is not a backlog policy; use one of {:?}", quoted(&policy), WHEN_FULL.map(|row| row.1)))
    })?;
    Ok(BacklogQuota { limit: limit.try_into().unwrap_or(u64::MAX), when_full })
}

pub fn rate(rate: Rate) -> Value {
    json!({
        "publishThrottlingRateInMsg": rate.messages_per_second.map_or(json!(-1), int),
        "publishThrottlingRateInByte": rate.bytes_per_second.map_or(json!(-1), long),
    })
}

pub fn parse_rate(value: Value) -> Result<Rate, Failure> {
    let mut fields = Fields::of(value)?;
    let limit = |amount: Option<i64>| amount.filter(|amount| *amount > 0).map(i64::unsigned_abs);
    let messages_per_second = limit(fields.take("publishThrottlingRateInMsg")?);
    let bytes_per_second = limit(fields.take("publishThrottlingRateInByte")?);
    fields.finish()?;
    Ok(Rate { messages_per_second, bytes_per_second })
}

pub fn auto_create(policy: AutoCreate) -> Value {
    json!({
        "allowAutoTopicCreation": policy.allow,
        "topicType": if policy.partitions > 0 { "partitioned" } else { "non-partitioned" },
        "defaultNumPartitions": Some(policy.partitions).filter(|count| *count > 0),
    })
}

pub fn parse_auto_create(value: Value) -> Result<AutoCreate, Failure> {
    let mut fields = Fields::of(value)?;
    let allow: bool = fields.require("allowAutoTopicCreation")?;
    let kind = fields.take::<String>("topicType")?.unwrap_or_default().to_ascii_lowercase().replace('_', "-");
    let count = fields.take::<i64>("defaultNumPartitions")?.unwrap_or(0);
    fields.finish()?;
    let partitions = match (kind.as_str(), u32::try_from(count)) {
        ("partitioned", Ok(count @ 1..)) => count,
        ("non-partitioned" | "", Ok(0)) => 0,
        _ if !allow => 0,
        _ => {
            return Err(invalid(
                "Invalid configuration for autoTopicCreationOverride: use topicType non-partitioned alone, or \
                 partitioned with defaultNumPartitions above 0",
            ));
        }
    };
    Ok(AutoCreate { allow, partitions })
}

pub fn strategy(strategy: Compatibility) -> Value {
    json!(STRATEGIES.iter().find(|row| row.0 == strategy).map(|row| row.1))
}

pub fn older_strategy(strategy: Compatibility) -> Value {
    json!(STRATEGIES.iter().find(|row| row.0 == strategy).map(|row| row.2))
}

/// Takes either name.
pub fn parse_strategy(value: Value) -> Result<Option<Compatibility>, Failure> {
    let name: String = parse(value, "the strategy")?;
    match STRATEGIES.iter().find(|row| row.1 == name || row.2 == name) {
        None if name.is_empty() || name == "UNDEFINED" => Ok(None),
        None => {
            Err(malformed(format!("{} is not a strategy; use one of {:?}", quoted(&name), STRATEGIES.map(|row| row.1))))
        }
        Some(row) => Ok(Some(row.0)),
    }
}

/// The policies document keeps a rate for each cluster, and a region can enforce only its own.
pub fn parse_rates(value: Value, here: &str) -> Result<Option<Rate>, Failure> {
    let mut rates = Fields::of(value)?;
    let rate = rates.take(here)?.map(parse_rate).transpose()?;
    rates.finish().map_err(|_| unsupported("publishMaxMessageRate names another cluster; set its rate there"))?;
    Ok(rate)
}
