//! That stats give true figures.

use geminga_testkit::SubType;
use geminga_testkit::pb::KeyValue;
use serde_json::{Value, json};

use crate::fixture::*;

#[track_caller]
fn has(stats: &Value, expected: Value) {
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&stats[name], value, "{name} in {stats}"));
}

#[tokio::test]
async fn stats_count_what_was_sent_held_delayed_and_acknowledged() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    let metadata = vec![KeyValue { key: "app".to_owned(), value: "shop".to_owned() }];
    let producer = client.producer_with("t", |command| command.metadata = metadata).await.unwrap();
    let consumer = client.subscribe_with("t", "s", SubType::Shared, |command| command.consumer_name = Some("c".into()));
    let mut consumer = consumer.await.unwrap();
    let first = producer.send_with("a", |metadata| metadata.publish_time = 77).await.unwrap();
    let second = producer.send("b").await.unwrap();
    producer.send_batch(["c", "d"]).await.unwrap();
    producer.send_with("later", |metadata| metadata.deliver_at_time = Some(i64::MAX / 2)).await.unwrap();
    consumer.flow(10);
    consumer.receive_many(3).await;
    consumer.ack(second).await.unwrap();

    let stats = admin.get(&topic("stats?getEarliestTimeInBacklog=true")).await.ok();
    let (subscription, bytes) = (&stats["subscriptions"]["s"], &stats["bytesInCounter"]);
    has(&stats, json!({"msgInCounter": 5, "msgOutCounter": 4, "backlogSize": bytes}));
    assert!(stats["storageSize"].as_u64() >= bytes.as_u64() && stats["msgRateIn"].is_f64());
    has(&stats["publishers"][0], json!({"producerName": producer.name(), "metadata": {"app": "shop"}}));
    has(subscription, json!({"msgBacklog": 3, "msgDelayed": 1, "msgBacklogNoDelayed": 2, "unackedMessages": 3}));
    has(subscription, json!({"type": "Shared", "isDurable": true, "earliestMsgPublishTimeInBacklog": 77}));
    has(&subscription["consumers"][0], json!({"consumerName": "c", "availablePermits": 6, "msgOutCounter": 4}));

    let bare = admin.get(&topic("stats?excludePublishers=true&excludeConsumers=true")).await.ok();
    assert_eq!((&bare["publishers"], &bare["subscriptions"]["s"]["consumers"]), (&json!([]), &json!([])));

    let (internal, ledger) = (admin.get(&topic("internalStats")).await.ok(), first.ledger);
    has(&internal, json!({"numberOfEntries": 4, "totalSize": bytes, "lastConfirmedEntry": format!("{ledger}:3")}));
    has(&internal["ledgers"][0], json!({"ledgerId": ledger, "entries": 4, "size": bytes}));
    let cursor = json!({
        "markDeletePosition": format!("{ledger}:-1"),
        "individuallyDeletedMessages": format!("[({ledger}:0..{ledger}:1]]"),
    });
    has(&internal["cursors"]["s"], cursor);
}

#[tokio::test]
async fn partitioned_stats_add_up_the_partitions() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    admin.put(&topic("partitions"), json!(2)).await.ok();
    client.producer("t-partition-0").await.send_all(["a"]).await;
    client.producer("t-partition-1").await.send_all(["b", "c"]).await;
    let (stats, second) =
        (admin.get(&topic("partitioned-stats")).await.ok(), "persistent://public/default/t-partition-1");
    has(&stats, json!({"msgInCounter": 3, "metadata": {"partitions": 2}}));
    assert_eq!(stats["partitions"][second]["msgInCounter"], 2);
    assert_eq!(admin.get(&topic("partitioned-stats?perPartition=false")).await.ok()["partitions"], json!({}));
    assert_eq!(admin.get(&topic("partitioned-internalStats")).await.ok()["partitions"][second]["numberOfEntries"], 2);
    refused(admin.get(&topic("stats")).await, 404, "partitioned-stats");
    refused(admin.get(&format!("{TOPIC}-partition-0/partitioned-stats")).await, 404, "plain");
    refused(admin.get(&format!("{TOPIC}-partition-2/stats")).await, 404, "not found");
}

#[tokio::test]
async fn key_shared_stats_name_each_key_that_waits_for_its_old_owner() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    let (producer, keys) = (client.producer("t").await, ["k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"]);
    let send_each = async || {
        for key in keys {
            producer.send_keyed(key, key).await.unwrap();
        }
    };
    let mut holder = client.subscribe("t", "s", SubType::KeyShared).await;
    holder.flow(100);
    send_each().await;
    holder.receive_many(keys.len()).await;
    let mut newcomer = client.subscribe("t", "s", SubType::KeyShared).await;
    newcomer.flow(100);
    send_each().await;
    newcomer.expect_nothing().await;

    let stats = admin.get(&topic("stats")).await.ok();
    let subscription = &stats["subscriptions"]["s"];
    let blocked = subscription["consumers"][0]["drainingHashes"].as_array().unwrap();
    has(
        subscription,
        json!({"type": "Key_Shared", "keySharedMode": "AUTO_SPLIT", "drainingHashesCount": blocked.len()}),
    );
    blocked.iter().for_each(|key| has(key, json!({"unackMsgs": 1, "blockedAttempts": 1})));
    let mut named: Vec<_> = blocked.iter().map(|key| key["key"].as_str().unwrap().to_owned()).collect();
    assert!(!named.is_empty());
    named.extend(holder.receive_texts(keys.len() - named.len()).await);
    named.sort();
    assert_eq!(named, keys);
}
