//! The Geminga broker's decisions, with no I/O.

pub mod batch;
pub mod schema;
