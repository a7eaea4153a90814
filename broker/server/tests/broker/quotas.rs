use std::collections::VecDeque;
use std::time::Duration;

use futures::future::join_all;
use geminga_api::policies::Rate;
use geminga_api::spec::{NamespaceSpec, Quota, TenantSpec};
use geminga_testkit::{Client, Error, ServerError, SubType, eventually};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{Rig, TOPIC};

static MESSAGE: [u8; 10_000] = [0; 10_000];

/// Keeps `window` sends in flight, reconnecting as clients do, and counts those receipted by `deadline`.
async fn flood(client: &Client, topic: String, window: usize, deadline: Instant) -> usize {
    let mut receipted = 0;
    let forever = async {
        loop {
            let producer = client.producer(&topic).await;
            let mut sends: VecDeque<_> = (0..window).map(|_| producer.send(MESSAGE)).collect();
            while sends.pop_front().unwrap().await.is_ok() {
                receipted += 1;
                sends.push_back(producer.send(MESSAGE));
            }
        }
    };
    _ = timeout_at(deadline, forever).await;
    receipted
}

async fn a_capped_tenant_gets_its_rate(topics: usize, window: usize) {
    let rig = Rig::start().await;
    let publish = Rate { bytes_per_second: Some(1_000_000), messages_per_second: None };
    rig.set_quota(Quota { publish, ..Default::default() }).await;
    rig.control.tenant("other", TenantSpec::default()).await;
    rig.control.namespace("other/space", NamespaceSpec::default()).await;
    let client = rig.client().await;
    let names: Vec<_> = (0..topics).map(|index| format!("{TOPIC}-{index}")).collect();
    for name in &names {
        client.producer(name).await.close().await.unwrap();
    }
    let neighbour = client.producer("other/space/topic").await;

    let deadline = Instant::now() + Duration::from_secs(10);
    let floods = join_all(names.into_iter().map(|name| flood(&client, name, window, deadline)));
    // If it queued behind the capped tenant, this much would take it twenty seconds.
    let neighbour = timeout_at(deadline, neighbour.send_all(std::iter::repeat_n(&MESSAGE, 2000)));
    let (counts, neighbour) = tokio::join!(floods, neighbour);
    let rate = counts.iter().sum::<usize>() * MESSAGE.len() / 10;
    println!("{rate} bytes a second over {topics} topics");
    assert!((850_000..=1_150_000).contains(&rate), "{rate} bytes a second");
    assert!(neighbour.is_ok(), "the other tenant on the connection was held up");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_capped_tenant_gets_its_rate_on_one_topic_and_slows_no_neighbour() {
    a_capped_tenant_gets_its_rate(1, 1000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_capped_tenant_gets_its_rate_over_twenty_topics_and_slows_no_neighbour() {
    a_capped_tenant_gets_its_rate(20, 100).await;
}

#[tokio::test]
async fn a_producer_too_far_ahead_of_its_rate_is_closed_with_no_gap() {
    let rig = Rig::start().await;
    let publish = Rate { bytes_per_second: None, messages_per_second: Some(1) };
    rig.set_quota(Quota { publish, ..Default::default() }).await;
    let client = rig.client().await;
    let producer = client.producer(TOPIC).await;
    let results = join_all((0..100).map(|number| producer.send(number.to_string()))).await;
    let stored = results.iter().take_while(|result| result.is_ok()).count();
    assert!((8..20).contains(&stored), "{stored}");
    assert!(results[stored..].iter().all(|result| *result == Err(Error::Closed)));
    let consumer = client.subscribe(TOPIC, "s", SubType::Exclusive).await;
    assert_eq!(consumer.last_message_id().await.unwrap().id.entry, stored as i64 - 1);
}

#[tokio::test]
async fn writes_stop_near_the_storage_quota_and_resume_when_it_is_drained() {
    const QUOTA: u64 = 10 << 20;
    let rig = Rig::start().await;
    rig.set_quota(Quota { storage_bytes: Some(QUOTA), ..Default::default() }).await;
    let client = rig.client().await;
    let consumer = client.subscribe(TOPIC, "s", SubType::Exclusive).await;
    let producer = client.producer(TOPIC).await;
    let results = join_all((0..1500).map(|_| producer.send(MESSAGE))).await;
    let stored: Vec<_> = results.into_iter().map_while(Result::ok).collect();
    let bytes = (stored.len() * MESSAGE.len()) as u64;
    assert!(bytes.abs_diff(QUOTA) < QUOTA / 20, "{bytes}");

    let elsewhere = "team/space/elsewhere";
    let refused = client.producer_with(elsewhere, |_| {}).await.unwrap_err();
    assert_eq!(refused.code(), ServerError::ProducerBlockedQuotaExceededException);
    assert!(refused.message().contains("tenant team has used its storage quota of 10485760 bytes"));
    assert!(rig.control.region().await.tenants[0].blocked.is_some());

    let rig = rig.restart().await;
    let client = rig.client().await;
    assert!(client.producer_with(elsewhere, |_| {}).await.is_err());
    drop(consumer);
    let consumer = client.subscribe(TOPIC, "s", SubType::Exclusive).await;
    consumer.ack_cumulative(*stored.last().unwrap()).await.unwrap();
    eventually("room", async || client.producer_with(elsewhere, |_| {}).await.is_ok()).await;
    client.producer(elsewhere).await.send_all(std::iter::repeat_n(&MESSAGE, 900)).await;
    assert_eq!(rig.control.region().await.tenants[0].blocked, None);
}

#[tokio::test]
async fn messages_that_nobody_awaits_make_way_for_new_ones() {
    let rig = Rig::start().await;
    rig.set_quota(Quota { storage_bytes: Some(1 << 20), ..Default::default() }).await;
    rig.client().await.producer(TOPIC).await.send_all(std::iter::repeat_n(&MESSAGE, 500)).await;
    assert!(rig.stored_bytes().await < 2 << 20);
}

#[tokio::test]
async fn reading_over_rest_counts_against_the_dispatch_rate() {
    let rig = Rig::start().await;
    let dispatch = Rate { bytes_per_second: Some(100), messages_per_second: None };
    rig.set_quota(Quota { dispatch, ..Default::default() }).await;
    let producer = rig.client().await.producer(TOPIC).await;
    producer.send(MESSAGE).await.unwrap();
    let read = async || rig.admin.get("persistent/team/space/topic/examinemessage").await.status;
    assert_eq!((read().await, read().await), (200, 429));
}

#[tokio::test]
async fn a_topics_properties_cannot_grow_without_end() {
    let rig = Rig::start().await;
    let (topic, half) = ("persistent/team/space/topic", "x".repeat(9000));
    assert_eq!(rig.admin.put(topic, json!({"a": half, "b": half})).await.status, 412);
    assert_eq!(rig.admin.put(topic, json!({"a": half})).await.status, 204);
    assert_eq!(rig.admin.put(&format!("{topic}/properties"), json!({"b": half})).await.status, 412);
    assert_eq!(rig.admin.get(&format!("{topic}/properties")).await.ok(), json!({"a": half}));
}
