//! What the control API says of erasures: those that wait, and those that an administrator asks for.

use serde::{Deserialize, Serialize};

use super::Cut;
use crate::control::{Owner, Target};
use crate::names::TopicName;

/// `POST` an [`EraseRequest`], get an [`EraseResponse`].
pub const ERASE_PATH: &str = "/geminga/v1/erase";

/// An erasure that waits. A broker never carries one out unasked, so a revert that it has yet to hear of is in time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub target: Target,
    /// The object that was changed or deleted.
    pub owner: Owner,
    pub cause: Cause,
    /// Unix time.
    pub due_seconds: u64,
    /// By the broker's clock.
    pub is_due: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// `Change::FinishDeletion` carries it out.
    Deletion,
    /// Declaring the same spec again carries it out.
    Cuts(Vec<Cut>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EraseRequest {
    /// An orphan. Everything in it goes with it.
    pub target: Target,
    /// Unset, nothing is erased. Otherwise it must name every topic that `target` holds.
    pub confirmed: Option<Vec<TopicName>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EraseResponse {
    Absent,
    /// The cause, then the remedy.
    Refused(String),
    /// What the orphan holds or, if the request was confirmed, held.
    Topics(Vec<Holding>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub topic: TopicName,
    /// 0 is a plain topic.
    pub partitions: u32,
    pub bytes: u64,
}
