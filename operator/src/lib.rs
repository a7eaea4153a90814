//! Geminga's planning, Kubernetes controllers and local runner.

pub mod credentials;
#[cfg(test)]
mod fixtures;
pub mod plan;
pub mod region;
