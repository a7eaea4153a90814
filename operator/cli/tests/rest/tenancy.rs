//! Tenants and namespaces.

use geminga_testkit::{Error, SubType};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn tenants_and_namespaces_live_and_die_with_pulsars_status_codes() {
    let (mut broker, admin) = standalone().await;
    let info = json!({"adminRoles": ["ops"], "allowedClusters": ["standalone"]});
    refused(admin.put("namespaces/pay/eu", NO_BODY).await, 404, "Tenant does not exist");
    refused(admin.post("tenants/pay", info.clone()).await, 404, "Tenant does not exist");
    refused(admin.put("tenants/pay", json!({"allowedClusters": ["mars"]})).await, 412, "mars");
    assert_eq!(admin.put("tenants/pay", info.clone()).await.status, 204);
    refused(admin.put("tenants/pay", json!({})).await, 409, "already exists");
    assert_eq!(admin.put("namespaces/pay/eu", NO_BODY).await.status, 204);
    refused(admin.put("namespaces/pay/eu", NO_BODY).await, 409, "already exists");
    admin.put("persistent/pay/eu/t", NO_BODY).await.ok();

    broker.restart().await;
    assert_eq!(admin.get("tenants").await.ok(), json!(["pay", "public"]));
    assert_eq!(admin.get("tenants/pay").await.ok(), info);
    assert_eq!(admin.get("namespaces/pay").await.ok(), json!(["pay/eu"]));
    refused(admin.delete("tenants/pay").await, 409, "namespaces");
    refused(admin.delete("namespaces/pay/eu").await, 409, "non empty");
    for path in ["persistent/pay/eu/t", "namespaces/pay/eu", "tenants/pay"] {
        assert_eq!(admin.delete(path).await.status, 204);
        assert_eq!(admin.delete(path).await.status, 404);
    }
}

#[tokio::test]
async fn a_forced_deletion_takes_everything_below_and_leaves_no_messages_behind() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    admin.put("non-persistent/public/default/p/partitions", json!(2)).await.ok();
    let producer = client.producer("t").await;
    producer.send("old").await.unwrap();
    admin.delete("tenants/public?force=true").await.ok();
    assert_eq!(producer.closed().await, Error::Closed);

    admin.put("tenants/public", json!({})).await.ok();
    admin.put(NAMESPACE, NO_BODY).await.ok();
    assert_eq!(admin.get(&namespace("topics?mode=ALL")).await.ok(), json!([]));
    client.producer("t").await.send("new").await.unwrap();
    admin.put(&topic("subscription/s"), json!({"ledgerId": -1, "entryId": -1})).await.ok();
    assert_eq!(backlog(&admin, "s").await, ["new"]);
}

#[tokio::test]
async fn a_policies_document_reads_back_and_can_create_its_twin() {
    let (_broker, admin) = standalone().await;
    let quota = json!({"limit": -1, "limitSize": -1, "limitTime": 60, "policy": "producer_exception"});
    let set = json!({
        "replication_clusters": ["standalone"],
        "retention_policies": {"retentionTimeInMinutes": 5, "retentionSizeInMB": -1},
        "message_ttl_in_seconds": 7,
        "deduplicationEnabled": true,
        "backlog_quota_map": {"message_age": quota},
        "publishMaxMessageRate": {"standalone": {"publishThrottlingRateInMsg": 3, "publishThrottlingRateInByte": -1}},
        "schema_compatibility_strategy": "BACKWARD",
    });
    let mut sent = set.clone();
    sent["auth_policies"] = json!({"namespace_auth": {"anonymous": ["produce", "consume"]}, "destination_auth": {}});
    (sent["bundles"], sent["offload_threshold"], sent["subscription_auth_mode"]) =
        (json!(null), json!(-1), json!("None"));
    admin.put("namespaces/public/a", sent).await.ok();
    let document = admin.get("namespaces/public/a").await.ok();
    set.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&document[field], value, "{field}"));
    admin.put("namespaces/public/b", document.clone()).await.ok();
    assert_eq!(admin.get("namespaces/public/b").await.ok(), document);

    admin.post("namespaces/public/b/permissions/reader", json!(["consume"])).await.ok();
    let granted = json!({"anonymous": ["produce", "consume"], "reader": ["consume"]});
    assert_eq!(admin.get("namespaces/public/b/permissions").await.ok(), granted);
    admin.delete("namespaces/public/b/permissions/reader").await.ok();
    assert_eq!(admin.get("namespaces/public/b/permissions").await.ok(), json!({"anonymous": ["produce", "consume"]}));
}

#[tokio::test]
async fn a_namespace_is_not_created_with_a_policy_that_would_be_ignored() {
    let (_broker, admin) = standalone().await;
    for (field, value) in [
        ("encryption_required", json!(true)),
        ("max_producers_per_topic", json!(0)),
        ("bundles", json!({"numBundles": 16})),
        ("offload_threshold", json!(0)),
        ("publishMaxMessageRate", json!({"mars": {"publishThrottlingRateInMsg": 1}})),
    ] {
        refused(admin.put("namespaces/public/a", json!({field: value})).await, 501, field);
    }
    refused(admin.put("namespaces/public/a", json!({"replication_clusters": ["mars"]})).await, 403, "mars");
    assert_eq!(admin.get("namespaces/public").await.ok(), json!(["public/default"]));
}

#[tokio::test]
async fn namespace_wide_calls_reach_each_topic_that_has_the_subscription() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    admin.put("persistent/public/default/bare", NO_BODY).await.ok();
    for name in ["a", "b"] {
        admin.put(&topic(&format!("subscription/{name}")), NO_BODY).await.ok();
    }
    client.producer("t").await.send("x").await.unwrap();
    admin.post(&namespace("clearBacklog/a"), NO_BODY).await.ok();
    assert_eq!((backlog(&admin, "a").await.len(), backlog(&admin, "b").await.len()), (0, 1));
    admin.post(&namespace("clearBacklog"), NO_BODY).await.ok();
    assert!(backlog(&admin, "b").await.is_empty());

    let mut consumer = client.subscribe("t", "a", SubType::Shared).await;
    refused(admin.post(&namespace("unsubscribe/a"), NO_BODY).await, 412, "consumers");
    admin.put(&namespace("unload"), NO_BODY).await.ok();
    assert_eq!(consumer.closed().await, Error::Closed);
    admin.post(&namespace("unsubscribe/a"), NO_BODY).await.ok();
    assert_eq!(admin.get(&topic("subscriptions")).await.ok(), json!(["b"]));
}
