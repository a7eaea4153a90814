//! Policies: that they read back, and that they act.

use geminga_testkit::{ServerError, SubType, eventually};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_topic_overrides_its_namespace_which_overrides_the_default() {
    let (_broker, admin) = standalone().await;
    admin.put(TOPIC, NO_BODY).await.ok();
    let retention = |minutes: i32| json!({"retentionTimeInMinutes": minutes, "retentionSizeInMB": minutes});
    let rate = |limit: i32| json!({"publishThrottlingRateInMsg": limit, "publishThrottlingRateInByte": -1});
    for (outer, inner, [default, outer_value, inner_value]) in [
        ("retention", "retention", [0, 5, -1].map(retention)),
        ("messageTTL", "messageTTL", [0, 5, 6].map(Into::into)),
        ("deduplication", "deduplicationEnabled", [false, true, false].map(Into::into)),
        ("maxUnackedMessagesPerConsumer", "maxUnackedMessagesOnConsumer", [50_000, 5, 0].map(Into::into)),
        ("publishRate", "publishRate", [-1, 5, 6].map(rate)),
        ("compactionThreshold", "compactionThreshold", [0, 5, 6].map(Into::into)),
        ("schemaCompatibilityStrategy", "schemaCompatibilityStrategy", ["FULL", "FORWARD", "BACKWARD"].map(Into::into)),
        ("schemaValidationEnforced", "schemaValidationEnforced", [false, true, false].map(Into::into)),
    ] {
        let (outer, inner) = (namespace(outer), topic(inner));
        let applied = async || admin.get(&format!("{inner}?applied=true")).await.ok();
        let set = async |path: &str, value| match path.ends_with("Strategy") || path == namespace("compactionThreshold")
        {
            true => admin.put(path, value).await.ok(),
            false => admin.post(path, value).await.ok(),
        };
        assert_eq!(applied().await, default, "{inner}");
        set(&outer, outer_value.clone()).await;
        assert_eq!((&admin.get(&outer).await.ok(), &applied().await), (&outer_value, &outer_value), "{inner}");
        assert_ne!(admin.get(&inner).await.ok(), outer_value, "{inner}");
        set(&inner, inner_value.clone()).await;
        assert_eq!((&admin.get(&inner).await.ok(), &applied().await), (&inner_value, &inner_value), "{inner}");
        admin.delete(&inner).await.ok();
        assert_eq!(applied().await, outer_value, "{inner}");
        admin.delete(&outer).await.ok();
        assert_eq!(applied().await, default, "{inner}");
    }
}

#[tokio::test]
async fn a_bad_policy_is_refused_and_changes_nothing() {
    let (_broker, admin) = standalone().await;
    let before = admin.get(NAMESPACE).await.ok();
    for (path, body, status, words) in [
        ("retention", json!({"retentionTimeInMinutes": 0, "retentionSizeInMB": 5}), 412, "both"),
        ("retention", json!({"retentionTimeInMinutes": 5}), 400, "retentionSizeInMB"),
        ("retention", json!({"retentionTimeInMinutes": 5, "retentionSizeInMB": 5, "tier": 2}), 501, "tier"),
        ("messageTTL", json!(-1), 412, "-1"),
        ("messageTTL", NO_BODY, 400, "DELETE"),
        ("deduplication", json!("maybe"), 400, "true or false"),
        ("backlogQuota", json!({"limitSize": 5, "policy": "shrug"}), 400, "shrug"),
        ("backlogQuota", json!({"limitSize": 5, "limitTime": 5, "policy": "producer_exception"}), 400, "limitTime"),
        ("autoTopicCreation", json!({"allowAutoTopicCreation": true, "topicType": "partitioned"}), 412, "above 0"),
    ] {
        refused(admin.post(&namespace(path), body).await, status, words);
    }
    assert_eq!(admin.get(NAMESPACE).await.ok(), before);
    refused(admin.post("namespaces/public/none/messageTTL", json!(1)).await, 404, "Namespace");
    refused(admin.post(&topic("deduplicationEnabled"), json!(true)).await, 404, "not found");
    admin.put(&topic("partitions"), json!(2)).await.ok();
    refused(admin.post(&format!("{TOPIC}-partition-0/deduplicationEnabled"), json!(true)).await, 412, "its topic's");
}

#[tokio::test]
async fn a_backlog_quota_stops_producers_until_it_is_removed() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    admin.put(&topic("subscription/s"), NO_BODY).await.ok();
    client.producer("t").await.send([0; 2000]).await.unwrap();
    // Go's tests send the limit as a string, under its older name.
    admin.post(&namespace("backlogQuota"), json!({"limit": "1000", "policy": "producer_exception"})).await.ok();
    let error = client.producer_with("t", |_| {}).await.unwrap_err();
    assert_eq!(error.code(), ServerError::ProducerBlockedQuotaExceededException);
    assert_eq!(admin.get(&topic("backlogQuotaMap")).await.ok(), json!({}));
    assert_eq!(admin.get(&topic("backlogQuotaMap?applied=true")).await.ok()["destination_storage"]["limitSize"], 1000);

    admin.post(&topic("backlogQuota"), json!({"limitSize": -1, "policy": "producer_exception"})).await.ok();
    client.producer("t").await.send("unlimited here").await.unwrap();
    admin.delete(&topic("backlogQuota?backlogQuotaType=destination_storage")).await.ok();
    assert!(client.producer_with("t", |_| {}).await.is_err());
    admin.delete(&namespace("backlogQuota")).await.ok();
    client.producer("t").await.send("unlimited everywhere").await.unwrap();
}

#[tokio::test]
async fn policies_act_on_clients_that_are_already_connected() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    let (producer, mut consumer) = (client.producer("t").await, client.subscribe("t", "s", SubType::Shared).await);
    admin.post(&namespace("deduplication"), json!(true)).await.ok();
    admin.post(&topic("maxUnackedMessagesOnConsumer"), json!(1)).await.ok();
    for (body, sequence) in [("a", 1), ("again", 1), ("b", 2)] {
        producer.send_with(body, |metadata| metadata.sequence_id = sequence).await.unwrap();
    }
    assert_eq!(backlog(&admin, "s").await, ["a", "b"]);
    consumer.flow(10);
    assert_eq!(consumer.receive().await.text(), "a");
    consumer.expect_nothing().await;

    admin.post(&topic("messageTTL?messageTTL=1"), NO_BODY).await.ok();
    eventually("the backlog to expire", async || backlog(&admin, "s").await.is_empty()).await;
    admin.post(&topic("retention"), json!({"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})).await.ok();
    assert_eq!(admin.get(&topic("internalStats")).await.ok()["numberOfEntries"], 0);
}

#[tokio::test]
async fn auto_creation_follows_the_namespace() {
    let (broker, admin) = standalone().await;
    let (client, path) = (broker.client().await, namespace("autoTopicCreation"));
    let partitioned = json!({"allowAutoTopicCreation": true, "topicType": "partitioned", "defaultNumPartitions": 3});
    admin.post(&path, partitioned.clone()).await.ok();
    assert_eq!(admin.get(&path).await.ok(), partitioned);
    assert_eq!(admin.get(&topic("partitions")).await.status, 404);
    assert_eq!(admin.get(&topic("partitions?checkAllowAutoCreation=true")).await.ok()["partitions"], 3);

    admin.post(&path, json!({"allowAutoTopicCreation": false})).await.ok();
    assert_eq!(client.producer_with("u", |_| {}).await.unwrap_err().code(), ServerError::TopicNotFound);
    refused(admin.put("persistent/public/default/u/subscription/s", NO_BODY).await, 404, "not found");
}
