//! A standalone broker, and shorthands for calls on it.

use geminga_testkit::{Admin, BrokerProcess, MessageId, Reply};
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_geminga");
pub const NAMESPACE: &str = "namespaces/public/default";
/// The topic that clients call `t`.
pub const TOPIC: &str = "persistent/public/default/t";
pub const NO_BODY: Value = Value::Null;

pub async fn standalone() -> (BrokerProcess, Admin) {
    let broker = BrokerProcess::spawn(BINARY).await;
    let admin = broker.admin();
    (broker, admin)
}

/// A path below [`TOPIC`].
pub fn topic(below: &str) -> String {
    format!("{TOPIC}/{below}")
}

pub fn namespace(below: &str) -> String {
    format!("{NAMESPACE}/{below}")
}

pub fn id_json(id: MessageId) -> Value {
    json!({"ledgerId": id.ledger, "entryId": id.entry, "partitionIndex": -1})
}

/// The bodies that subscription `name` of `t` has yet to acknowledge, by peeking at them all.
pub async fn backlog(admin: &Admin, name: &str) -> Vec<String> {
    let mut bodies = Vec::new();
    for position in 1..100 {
        let reply = admin.get(&topic(&format!("subscription/{name}/position/{position}"))).await;
        if reply.status != 200 {
            refused(reply, 404, "Message not found");
            break;
        }
        bodies.push(String::from_utf8_lossy(&reply.body).into_owned());
    }
    bodies
}

#[track_caller]
pub fn refused(reply: Reply, status: u16, words: &str) {
    let reason = reply.json["reason"].as_str().unwrap_or_default();
    assert!(reply.status == status && reason.contains(words), "wanted {status} {words:?}, got {reply:?}");
}
