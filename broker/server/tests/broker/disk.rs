use std::time::Duration;

use futures::future::join_all;
use geminga_stores::embedded::{Faults, Options};
use geminga_testkit::{SubType, eventually, within};
use tokio::time::timeout;

use crate::{Rig, TOPIC};

const A_WHILE: Duration = Duration::from_millis(300);

async fn with_faults() -> (Rig, Faults) {
    let options = Options::default();
    let faults = options.faults.clone();
    (Rig::with(options, |_| {}).await, faults)
}

#[tokio::test]
async fn nothing_is_receipted_or_delivered_while_the_sync_is_held() {
    let (rig, faults) = with_faults().await;
    let client = rig.client().await;
    let producer = client.producer(TOPIC).await;
    let first = producer.send("first").await.unwrap();
    let acker = client.subscribe(TOPIC, "acker", SubType::Shared).await;
    let mut watcher = client.subscribe(TOPIC, "watcher", SubType::Shared).await;
    watcher.flow(9);
    watcher.receive().await;

    faults.hold_syncs();
    let mut receipt = producer.send("second");
    let mut ack = Box::pin(acker.ack(first));
    within("the sync to be held", faults.sync_is_held()).await;
    assert!(timeout(A_WHILE, &mut ack).await.is_err());
    assert!(timeout(A_WHILE, &mut receipt).await.is_err());
    assert!(timeout(A_WHILE, watcher.receive()).await.is_err());
    client.ping().await.unwrap();

    faults.release_syncs();
    ack.await.unwrap();
    assert_eq!(receipt.await.unwrap(), watcher.receive().await.id);
}

#[tokio::test]
async fn a_failed_sync_gives_no_receipt_and_stops_the_broker() {
    let (rig, faults) = with_faults().await;
    let client = rig.client().await;
    let producer = client.producer(TOPIC).await;
    let first = producer.send("first").await.unwrap();
    let consumer = client.subscribe(TOPIC, "s", SubType::Shared).await;
    faults.fail_syncs();
    let (receipt, ack) = tokio::join!(producer.send("second"), consumer.ack(first));
    assert!(receipt.is_err() && ack.is_err(), "{receipt:?}, {ack:?}");
    let error = within("the broker to stop", rig.running).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("sync"), "{error}");
}

#[tokio::test]
async fn a_full_disk_refuses_sends_takes_acks_and_recovers() {
    let rig = Rig::with(Options { capacity_bytes: Some(16 << 20), ..Options::default() }, |_| {}).await;
    let client = rig.client().await;
    client.subscribe(TOPIC, "s", SubType::Exclusive).await.close().await.unwrap();
    let mut stored = Vec::new();
    let fill = async {
        loop {
            let producer = match client.producer_with(TOPIC, |_| {}).await {
                Ok(producer) => producer,
                Err(refusal) => break refusal,
            };
            let results = join_all((0..100).map(|_| producer.send([0; 50_000]))).await;
            stored.extend(results.into_iter().flatten());
        }
    };
    let refusal = within("the disk to fill", fill).await;
    assert!(refusal.message().contains("disk is full"), "{refusal:?}");
    assert!(stored.len() > 100);

    let mut consumer = client.subscribe(TOPIC, "s", SubType::Exclusive).await;
    consumer.flow(10_000);
    let received = consumer.receive_many(stored.len()).await;
    assert_eq!(received.iter().map(|delivery| delivery.id).collect::<Vec<_>>(), stored);
    consumer.ack_many(stored).await.unwrap();
    eventually("sends to work again", async || match client.producer_with(TOPIC, |_| {}).await {
        Ok(producer) => producer.send([0; 50_000]).await.is_ok(),
        Err(_) => false,
    })
    .await;
}
