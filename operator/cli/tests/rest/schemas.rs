//! Schema versions.

use geminga_testkit::ServerError;
use serde_json::{Value, json};

use crate::fixture::*;

fn path(below: &str) -> String {
    format!("schemas/public/default/t/{below}")
}

fn record(fields: Value) -> Value {
    let definition = json!({"type": "record", "name": "R", "fields": fields});
    json!({"type": "AVRO", "schema": definition.to_string(), "properties": {"by": "test"}})
}

#[tokio::test]
async fn versions_are_added_while_compatible_and_only_a_forced_deletion_frees_their_numbers() {
    let (_broker, admin) = standalone().await;
    let first = record(json!([]));
    let second = record(json!([{"name": "a", "type": "int", "default": 0}]));
    let breaking = record(json!([{"name": "a", "type": "string"}]));
    let post = async |schema: &Value| admin.post(&path("schema"), schema.clone()).await;
    assert_eq!(admin.get(&path("schema")).await.status, 404);
    let [v1, v2] = [post(&first).await, post(&second).await].map(|reply| reply.ok()["version"]["version"].clone());
    assert_eq!(post(&first).await.ok()["version"]["version"], v1);
    assert_eq!(post(&breaking).await.status, 409);
    refused(post(&json!({"type": "AVRO", "schema": "{"})).await, 422, "malformed");

    let latest = admin.get(&path("schema")).await.ok();
    assert_eq!(
        (&latest["version"], &latest["data"], &latest["properties"]),
        (&v2, &second["schema"], &second["properties"])
    );
    assert_eq!(admin.get(&path("schemas")).await.ok()["getSchemaResponses"][1], latest);
    for (schema, is_compatible, version) in [(&first, true, &v1), (&breaking, false, &json!(-1))] {
        assert_eq!(admin.post(&path("compatibility"), schema.clone()).await.ok()["compatibility"], is_compatible);
        assert_eq!(&admin.post(&path("version"), schema.clone()).await.ok()["version"], version);
    }

    assert_eq!(admin.get(&path(&format!("schema/{v1}"))).await.ok()["data"], first["schema"]);
    assert_eq!(admin.delete(&path("schema")).await.ok()["version"], v2);
    refused(admin.get(&path("schema")).await, 404, "Schema not found");
    refused(admin.get(&path(&format!("schema/{v1}"))).await, 404, "Schema not found");
    assert!(post(&breaking).await.ok()["version"]["version"].as_u64() > v2.as_u64());
    admin.delete(&path("schema?force=true")).await.ok();
    assert_eq!(post(&breaking).await.ok()["version"]["version"], v1);
}

#[tokio::test]
async fn schema_policies_bind_clients() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    admin.post(&path("schema"), record(json!([]))).await.ok();
    admin.post(&namespace("schemaValidationEnforced"), json!(true)).await.ok();
    assert_eq!(client.producer_with("t", |_| {}).await.unwrap_err().code(), ServerError::IncompatibleSchema);

    admin.put(&namespace("schemaAutoUpdateCompatibilityStrategy"), json!("AlwaysCompatible")).await.ok();
    assert_eq!(admin.get(&namespace("schemaCompatibilityStrategy")).await.ok(), "ALWAYS_COMPATIBLE");
    assert_eq!(admin.get(&namespace("isAllowAutoUpdateSchema")).await.ok(), true);
    admin.post(&namespace("isAllowAutoUpdateSchema"), json!(false)).await.ok();
    let text = geminga_testkit::pb::Schema { r#type: 1, ..Default::default() };
    assert!(client.producer_with("t", |command| command.schema = Some(text.clone())).await.is_err());
    admin.post(&path("schema"), json!({"type": "STRING", "schema": "", "properties": null})).await.ok();
    client.producer_with("t", |command| command.schema = Some(text)).await.unwrap();
}
