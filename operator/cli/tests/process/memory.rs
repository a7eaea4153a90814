use std::time::{Duration, UNIX_EPOCH};

use futures::future::join_all;
use geminga_testkit::{BrokerProcess, SubType};

use crate::{GEMINGA, TOPIC};

const MEBIBYTE: u64 = 1 << 20;

fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn assert_bounded(broker: &BrokerProcess, when: &str) {
    let peak = broker.peak_bytes() / MEBIBYTE;
    println!("{when}: a peak of {peak} MiB");
    assert!(peak < 128, "{when}: a peak of {peak} MiB");
}

/// Returns how late the one early message came.
async fn schedule(thousands: i64) -> Duration {
    let mut broker = BrokerProcess::spawn(GEMINGA).await;
    let client = broker.client().await;
    let names = ["a", "b", "c"];
    for name in names {
        client.subscribe(TOPIC, name, SubType::Shared).await.flow(1000);
    }
    let (producer, tomorrow) = (client.producer(TOPIC).await, now_ms() + 86_400_000);
    for thousand in 0..thousands {
        let due = |number: i64| tomorrow + (thousand * 1000 + number) * 7919 % 3_600_000;
        let sends = (0..1000).map(|n| producer.send_with("later", |metadata| metadata.deliver_at_time = Some(due(n))));
        assert!(join_all(sends).await.iter().all(Result::is_ok));
    }
    let due = now_ms() + 5000;
    producer.send_with("soon", |metadata| metadata.deliver_at_time = Some(due)).await.unwrap();
    assert_bounded(&broker, "while scheduling");

    broker.restart().await;
    let client = broker.client().await;
    let mut consumers = join_all(names.map(|name| client.subscribe(TOPIC, name, SubType::Shared))).await;
    consumers.iter().for_each(|consumer| consumer.flow(1000));
    for consumer in &mut consumers {
        assert_eq!(consumer.receive().await.text(), "soon");
        assert!(now_ms() >= due);
    }
    let late = Duration::from_millis((now_ms() - due) as u64);
    for consumer in &mut consumers {
        consumer.expect_nothing().await;
    }
    assert_bounded(&broker, "after the restart");
    late
}

#[tokio::test(flavor = "multi_thread")]
async fn one_early_message_comes_out_from_behind_many_delayed_ones() {
    schedule(40).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "the full size"]
async fn a_million_delayed_messages_take_little_memory() {
    println!("the early message was {:?} late", schedule(1000).await);
}

async fn pile_up(mebibytes: u64) {
    let broker = BrokerProcess::spawn(GEMINGA).await;
    let (deaf, client) = (broker.client().await, broker.client().await);
    let stalled = deaf.subscribe(TOPIC, "deaf", SubType::Exclusive).await;
    stalled.flow(u32::MAX);
    deaf.ping().await.unwrap();
    deaf.stop_reading();

    let producer = client.producer(TOPIC).await;
    let mut live = client.subscribe(TOPIC, "live", SubType::Exclusive).await;
    let body = vec![7; 16 << 10];
    for _ in 0..mebibytes / 8 {
        // It keeps talking, so that keep-alive does not end it.
        stalled.flow(1);
        live.flow(512);
        let ids = producer.send_all(std::iter::repeat_n(&body, 512)).await;
        assert_eq!(live.receive_many(512).await.last().map(|delivery| delivery.id), ids.last().copied());
    }
    assert_bounded(&broker, &format!("with a backlog of {mebibytes} MiB"));

    let mut late = client.subscribe(TOPIC, "late", SubType::Exclusive).await;
    for eight in 0..mebibytes as i64 / 8 {
        late.flow(512);
        assert_eq!(late.receive_many(512).await[0].id.entry, eight * 512);
    }
    assert_bounded(&broker, "after reading it back");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_never_reads_costs_little_memory_and_harms_nobody() {
    pile_up(256).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "the full size"]
async fn a_backlog_of_five_gibibytes_takes_little_memory() {
    pile_up(5 << 10).await;
}
