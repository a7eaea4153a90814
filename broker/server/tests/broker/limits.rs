//! Quotas on dispatch, partitions and connections, and rates that tighten a tenant's.

use std::time::Duration;

use futures::future::join_all;
use geminga_api::control::{Change, Outcome, Refusal};
use geminga_api::policies::Rate;
use geminga_api::spec::{NamespaceSpec, Quota, Rates, TopicSpec};
use geminga_testkit::{Control, ServerError, SubType, eventually};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{Rig, TOPIC, numbers};

const SECONDS: usize = 6;

fn rates(publish: u64, dispatch: u64) -> Rates {
    let rate = |messages| Rate { bytes_per_second: None, messages_per_second: Some(messages) };
    Rates { publish: rate(publish), dispatch: rate(dispatch) }
}

/// Asserts that a topic takes 100 messages a second and gives 50, and that no partition is starved.
async fn holds_its_rates(partitions: u32, [tenant, namespace, topic]: [Rates; 3]) {
    let rig = Rig::start().await;
    rig.set_quota(Quota { publish: tenant.publish, dispatch: tenant.dispatch, ..Default::default() }).await;
    rig.control.namespace("team/space", NamespaceSpec { rates: namespace, ..Default::default() }).await;
    rig.control.topic(TOPIC, TopicSpec { partitions, rates: topic, ..Default::default() }).await;
    let client = rig.client().await;
    let mut pairs = Vec::new();
    for name in (0..partitions).map(|index| format!("{TOPIC}-partition-{index}")) {
        pairs.push((client.producer(&name).await, client.subscribe(&name, "s", SubType::Shared).await));
    }
    let deadline = Instant::now() + Duration::from_secs(SECONDS as u64);
    let counts = join_all(pairs.iter_mut().map(async |(producer, consumer)| {
        let (mut sent, mut received) = (0, 0);
        consumer.flow(100_000);
        let send = async {
            let mut window: std::collections::VecDeque<_> = (0..300 / partitions).map(|_| producer.send("x")).collect();
            while window.pop_front().unwrap().await.is_ok() {
                sent += 1;
                window.push_back(producer.send("x"));
            }
        };
        let receive = async {
            while consumer.try_receive().await.is_ok() {
                received += 1;
            }
        };
        _ = timeout_at(deadline, futures::future::join(send, receive)).await;
        (sent, received)
    }));
    let (sent, received): (Vec<usize>, Vec<usize>) = counts.await.into_iter().unzip();
    let (inward, outward) = (sent.iter().sum::<usize>() / SECONDS, received.iter().sum::<usize>() / SECONDS);
    println!("{inward} in and {outward} out a second over {partitions} partitions");
    assert!((85..=115).contains(&inward) && (43..=57).contains(&outward), "{inward} in, {outward} out");
    assert!(!received.contains(&0), "{received:?}");
}

#[tokio::test]
async fn a_tenants_rates_hold_over_one_partition_and_over_ten() {
    let limits = [rates(100, 50), rates(5000, 5000), Rates::default()];
    tokio::join!(holds_its_rates(1, limits), holds_its_rates(10, limits));
}

#[tokio::test]
async fn a_namespaces_or_a_topics_rates_tighten_the_tenants() {
    let (loose, tight) = (rates(5000, 5000), rates(100, 50));
    tokio::join!(holds_its_rates(3, [loose, tight, loose]), holds_its_rates(3, [loose, loose, tight]));
}

#[tokio::test]
async fn the_partition_quota_holds_on_every_path_and_deletes_nothing() {
    let rig = Rig::start().await;
    let quota = |partitions| Quota { partitions: Some(partitions), ..Default::default() };
    rig.set_quota(quota(3)).await;
    rig.control.topic("team/space/wide", TopicSpec { partitions: 2, ..Default::default() }).await;
    let client = rig.client().await;
    client.producer(TOPIC).await.send_all(numbers(0..1)).await;

    let refusal = client.producer_with("team/space/more", |_| {}).await.unwrap_err();
    assert!(refusal.message().contains("tenant team may have 3 partitions"), "{refusal:?}");
    assert_eq!(rig.admin.put("non-persistent/team/space/more", json!(null)).await.status, 405);
    let grown = rig.admin.post("persistent/team/space/wide/partitions", json!(3)).await;
    assert!(grown.json["reason"].as_str().unwrap().contains("may have 3 partitions"));
    let more = Change::Topic {
        name: "team/space/more".parse().unwrap(),
        owner: Control::owner("Topic", "more"),
        spec: Default::default(),
    };
    assert!(matches!(
        rig.control.apply(vec![more.clone()]).await[..],
        [Outcome::Refused { reason: Refusal::Incompatible, .. }]
    ));

    rig.set_quota(quota(1)).await;
    assert_eq!(client.producer(TOPIC).await.send("x").await.unwrap().entry, 1);
    let state = rig.control.region().await;
    assert!(state.tenants[0].blocked.as_ref().unwrap().contains("quotaPerRegion.partitions"));
    rig.set_quota(quota(4)).await;
    assert_ne!(rig.control.region().await.revision, state.revision);
    assert_eq!(rig.control.declare(more).await, Outcome::Created);
}

#[tokio::test]
async fn the_connection_quota_counts_connections_and_gives_places_back() {
    let rig = Rig::start().await;
    rig.set_quota(Quota { connections: Some(2), ..Default::default() }).await;
    let (first, second, third) = (rig.client().await, rig.client().await, rig.client().await);
    let _many = (first.producer(TOPIC).await, first.subscribe(TOPIC, "s", SubType::Shared).await);
    let only = second.producer(TOPIC).await;
    assert_eq!(third.producer_with(TOPIC, |_| {}).await.unwrap_err().code(), ServerError::TooManyRequests);
    assert_eq!(rig.control.region().await.tenants[0].connections, 2);

    only.close().await.unwrap();
    let _next = third.producer(TOPIC).await;
    first.disconnect();
    eventually("a place", async || second.producer_with(TOPIC, |_| {}).await.is_ok()).await;
}
