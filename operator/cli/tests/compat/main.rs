//! What Pulsar's own clients rely on, checked frame by frame against a broker process.

mod listing;
mod schemas;

const BINARY: &str = env!("CARGO_BIN_EXE_geminga");
