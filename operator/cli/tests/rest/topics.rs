//! The life of topics.

use geminga_testkit::{Error, ServerError, SubType, eventually};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn each_listing_has_its_own_kind_of_name() {
    let (_broker, admin) = standalone().await;
    for domain in ["persistent", "non-persistent"] {
        let base = format!("{domain}/public/default");
        admin.put(&format!("{base}/p/partitions"), json!(2)).await.ok();
        admin.put(&format!("{base}/t"), NO_BODY).await.ok();
        let names = ["p-partition-0", "p-partition-1", "t"].map(|name| format!("{domain}://public/default/{name}"));
        assert_eq!(admin.get(&base).await.ok(), json!(names));
        assert_eq!(
            admin.get(&format!("{base}/partitioned")).await.ok(),
            json!([format!("{domain}://public/default/p")])
        );
        let mode = domain.to_uppercase().replace('-', "_");
        assert_eq!(admin.get(&namespace(&format!("topics?mode={mode}"))).await.ok(), json!(names));
    }
    assert_eq!(admin.get(&namespace("topics?mode=ALL")).await.ok().as_array().unwrap().len(), 6);
    refused(admin.get("namespaces/public/none/topics").await, 404, "Namespace");
}

#[tokio::test]
async fn partitions_only_grow_and_new_ones_get_the_subscriptions() {
    let (_broker, admin) = standalone().await;
    let partitions = topic("partitions");
    refused(admin.post(&partitions, json!(2)).await, 404, "not found");
    refused(admin.put(&partitions, json!(0)).await, 406, "1 to 10000");
    admin.put(&partitions, json!({"partitions": 2, "properties": {"team": "pay"}})).await.ok();
    refused(admin.put(&partitions, json!(3)).await, 409, "already exists");
    refused(admin.put(TOPIC, NO_BODY).await, 409, "already exists");
    refused(admin.put(&format!("{TOPIC}-partition-7"), NO_BODY).await, 412, "names a partition");
    refused(admin.post(&partitions, json!(1)).await, 422, "shrink");
    admin.put(&topic("subscription/s"), NO_BODY).await.ok();
    admin.post(&partitions, json!(3)).await.ok();
    admin.post(&topic("createMissedPartitions"), NO_BODY).await.ok();
    let metadata = json!({"partitions": 3, "deleted": false, "properties": {"team": "pay"}});
    assert_eq!(admin.get(&partitions).await.ok(), metadata);
    assert_eq!(admin.get(&format!("{TOPIC}-partition-2/subscriptions")).await.ok(), json!(["s"]));

    refused(admin.delete(TOPIC).await, 409, "/partitions");
    refused(admin.delete(&format!("{TOPIC}-partition-0")).await, 405, "alone");
    admin.delete(&partitions).await.ok();
    admin.put(TOPIC, NO_BODY).await.ok();
    assert_eq!(admin.get(&partitions).await.ok()["partitions"], 0);
    refused(admin.post(&partitions, json!(2)).await, 409, "not a partitioned");
}

#[tokio::test]
async fn a_topic_in_use_is_deleted_only_by_force() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    admin.put(&topic("partitions"), json!(2)).await.ok();
    let mut consumer = client.subscribe("t-partition-1", "s", SubType::Exclusive).await;
    refused(admin.delete(&topic("partitions")).await, 412, "1 connected");
    admin.delete(&topic("partitions?force=true&deleteSchema=true")).await.ok();
    assert_eq!(consumer.closed().await, Error::Closed);
    assert_eq!(admin.get(&topic("partitions")).await.status, 404);
}

#[tokio::test]
async fn properties_are_merged_and_removed_one_by_one() {
    let (_broker, admin) = standalone().await;
    admin.put(TOPIC, json!({"a": "1", "b c": "2"})).await.ok();
    admin.put(&topic("properties"), json!({"a": "3", "d": "4"})).await.ok();
    admin.delete(&topic("properties?key=b+c")).await.ok();
    assert_eq!(admin.get(&topic("properties")).await.ok(), json!({"a": "3", "d": "4"}));
}

#[tokio::test]
async fn an_unloaded_topic_keeps_its_messages_and_a_terminated_one_stays_so() {
    let (mut broker, admin) = standalone().await;
    let client = broker.client().await;
    let producer = client.producer("t").await;
    producer.send("a").await.unwrap();
    admin.put(&topic("unload"), NO_BODY).await.ok();
    assert_eq!(producer.closed().await, Error::Closed);
    let last = client.producer("t").await.send("b").await.unwrap();
    assert_eq!(admin.post(&topic("terminate"), NO_BODY).await.ok(), id_json(last));

    broker.restart().await;
    let client = broker.client().await;
    assert_eq!(client.producer_with("t", |_| {}).await.unwrap_err().code(), ServerError::TopicTerminatedError);
    let mut consumer = client.subscribe("t", "s", SubType::Exclusive).await;
    consumer.flow(2);
    assert_eq!(consumer.receive_texts(2).await, ["a", "b"]);

    admin.put("persistent/public/default/p/partitions", json!(2)).await.ok();
    refused(admin.post("persistent/public/default/p/terminate", NO_BODY).await, 405, "partitioned");
    let ends = admin.post("persistent/public/default/p/terminate/partitions", NO_BODY).await.ok();
    assert_eq!(ends["1"], json!({"ledgerId": -1, "entryId": -1, "partitionIndex": 1}));
    assert!(client.producer_with("p-partition-0", |_| {}).await.is_err());
}

#[tokio::test]
async fn compaction_reports_its_end_and_truncation_erases_its_survivors_for_good() {
    let (mut broker, admin) = standalone().await;
    let client = broker.client().await;
    let producer = client.producer("t").await;
    admin.put(&topic("subscription/s"), NO_BODY).await.ok();
    for (key, value) in [("k", "old"), ("k", "new"), ("j", "only")] {
        producer.send_keyed(key, value).await.unwrap();
    }
    let status = async || admin.get(&topic("compaction")).await.ok()["status"].clone();
    assert_eq!(status().await, "NOT_RUN");
    admin.put(&topic("compaction"), NO_BODY).await.ok();
    eventually("the compaction", async || status().await == "SUCCESS").await;
    assert_eq!(admin.get(&topic("internalStats")).await.ok()["compactedLedger"]["entries"], 2);

    admin.delete(&topic("truncate")).await.ok();
    broker.restart().await;
    let client = broker.client().await;
    client.producer("t").await.send_keyed("z", "after").await.unwrap();
    assert_eq!(backlog(&admin, "s").await, ["after"]);
    for (name, is_compacted) in [("plain", false), ("compacted", true)] {
        let reader = client.subscribe_with("t", name, SubType::Exclusive, |c| c.read_compacted = Some(is_compacted));
        let mut reader = reader.await.unwrap();
        reader.flow(1);
        assert_eq!(reader.receive().await.text(), "after");
    }
}
