//! Real broker processes: killed, and watched for memory. The full sizes are ignored by default; run them with
//! `cargo test --release --test process -- --ignored --nocapture`.

mod crashes;
mod memory;

const GEMINGA: &str = env!("CARGO_BIN_EXE_geminga");
const TOPIC: &str = "persistent://public/default/topic";
