//! Settings that a namespace gives its topics, and that a topic may override.

use serde::{Deserialize, Serialize};

use crate::schema::Compatibility;

/// An unset field falls back from the topic to its namespace, then to the broker's default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Policies {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deduplication: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// Unacknowledged messages older than this are skipped. 0 turns expiry off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_ttl_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog_size_quota: Option<BacklogQuota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog_age_quota: Option<BacklogQuota>,
    /// The most unacknowledged messages that one Shared or Key_Shared consumer may hold. 0 is no cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unacked_per_consumer: Option<u32>,
    /// For each partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish_rate: Option<Rate>,
    /// Compact a partition once this many bytes have arrived since it last was. 0 is only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction_threshold_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_compatibility: Option<Compatibility>,
    /// Whether clients may add schema versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_auto_update: Option<bool>,
    /// Whether a topic with a schema refuses producers that have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_required: Option<bool>,
    /// Read from a namespace only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_create: Option<AutoCreate>,
}

impl Policies {
    /// These policies, with each unset field taken from `parent`.
    pub fn or(&self, parent: &Self) -> Self {
        Self {
            deduplication: self.deduplication.or(parent.deduplication),
            retention: self.retention.or(parent.retention),
            message_ttl_seconds: self.message_ttl_seconds.or(parent.message_ttl_seconds),
            backlog_size_quota: self.backlog_size_quota.or(parent.backlog_size_quota),
            backlog_age_quota: self.backlog_age_quota.or(parent.backlog_age_quota),
            max_unacked_per_consumer: self.max_unacked_per_consumer.or(parent.max_unacked_per_consumer),
            publish_rate: self.publish_rate.or(parent.publish_rate),
            compaction_threshold_bytes: self.compaction_threshold_bytes.or(parent.compaction_threshold_bytes),
            schema_compatibility: self.schema_compatibility.or(parent.schema_compatibility),
            schema_auto_update: self.schema_auto_update.or(parent.schema_auto_update),
            schema_required: self.schema_required.or(parent.schema_required),
            auto_create: self.auto_create.or(parent.auto_create),
        }
    }

    /// These policies, with each field that `other` sets left unset.
    pub fn without(&self, other: &Self) -> Self {
        Self {
            deduplication: self.deduplication.filter(|_| other.deduplication.is_none()),
            retention: self.retention.filter(|_| other.retention.is_none()),
            message_ttl_seconds: self.message_ttl_seconds.filter(|_| other.message_ttl_seconds.is_none()),
            backlog_size_quota: self.backlog_size_quota.filter(|_| other.backlog_size_quota.is_none()),
            backlog_age_quota: self.backlog_age_quota.filter(|_| other.backlog_age_quota.is_none()),
            max_unacked_per_consumer: self
                .max_unacked_per_consumer
                .filter(|_| other.max_unacked_per_consumer.is_none()),
            publish_rate: self.publish_rate.filter(|_| other.publish_rate.is_none()),
            compaction_threshold_bytes: self
                .compaction_threshold_bytes
                .filter(|_| other.compaction_threshold_bytes.is_none()),
            schema_compatibility: self.schema_compatibility.filter(|_| other.schema_compatibility.is_none()),
            schema_auto_update: self.schema_auto_update.filter(|_| other.schema_auto_update.is_none()),
            schema_required: self.schema_required.filter(|_| other.schema_required.is_none()),
            auto_create: self.auto_create.filter(|_| other.auto_create.is_none()),
        }
    }
}

/// How long a partition keeps messages that nobody awaits. `None` is unlimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retention {
    pub max_age_seconds: Option<u64>,
    pub max_bytes: Option<u64>,
}

/// A cap on the slowest subscription's backlog in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BacklogQuota {
    /// Bytes for a size quota, seconds for an age quota.
    pub limit: u64,
    pub when_full: WhenFull,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhenFull {
    HoldProducers,
    RejectProducers,
    DropOldest,
}

/// `None` is unlimited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Rate {
    pub bytes_per_second: Option<u64>,
    pub messages_per_second: Option<u64>,
}

/// What happens when a client uses a topic that does not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AutoCreate {
    pub allow: bool,
    /// 0 creates a plain topic.
    #[serde(default)]
    pub partitions: u32,
}
