//! Geminga's Kubernetes resources: their types, their schema, and validation without a cluster.
//!
//! The Rust types are the one source. The CRD YAML and the field reference are generated from them, and
//! offline validation runs that same schema.
//!
//! A spec refuses fields that it does not know, so watch these kinds through [`kube::core::DeserializeGuard`]:
//! an object that does not parse then fails alone.

mod definitions;
mod kinds;
pub mod manifests;
mod object;
mod policies;
mod rules;
mod status;
mod units;
pub mod validate;

pub use definitions::definitions;
pub use kinds::*;
pub use object::{Object, ObjectId};
pub use policies::*;
pub use status::*;
pub use units::*;

pub const GROUP: &str = "geminga.io";
pub const API_VERSION: &str = "geminga.io/v1alpha1";
/// The Federation that an object belongs to unless it names another.
pub const DEFAULT_FEDERATION: &str = "default";
