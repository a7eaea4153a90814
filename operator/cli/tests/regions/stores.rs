//! Regions that lose their disks, get old ones back, or join late.

use std::path::Path;

use crate::fixture::{NAMESPACE, Region, TOPIC, active_active, federate, from, numbered, replicated};
use crate::topics::{assert_decodes, typed_producer};

#[tokio::test]
async fn a_wiped_region_gets_back_all_that_its_peer_holds_and_what_it_then_publishes_is_no_repeat() {
    let [eu, mut us] = replicated().await;
    tokio::join!(eu.publish(TOPIC, 0..200), us.publish(TOPIC, 0..200));
    tokio::join!(eu.await_shipped("us"), us.await_shipped("eu"));

    us.wipe().await;
    us.control().namespace(NAMESPACE, active_active(&["eu", "us"])).await;
    us.producer(TOPIC).await.send_all(numbered("wiped", 0..50)).await;
    for region in [&us, &eu] {
        let texts = region.read(TOPIC, 450).await;
        for (origin, count) in [("eu", 200), ("us", 200), ("wiped", 50)] {
            assert_eq!(from(origin, &texts), numbered(origin, 0..count), "in {}", region.name);
        }
    }
}

#[tokio::test]
async fn a_wiped_region_refills_a_topic_that_nobody_is_using() {
    let [mut eu, mut us] = replicated().await;
    eu.publish(TOPIC, 0..20).await;
    eu.await_shipped("us").await;
    eu.broker.restart().await;
    eu.await_shipped("us").await;

    us.wipe().await;
    us.control().namespace(NAMESPACE, active_active(&["eu", "us"])).await;
    assert_eq!(us.read(TOPIC, 20).await, numbered("eu", 0..20));
}

#[tokio::test]
async fn a_refilled_region_passes_on_what_only_one_of_its_peers_had() {
    let [mut eu, us, asia] = replicated().await;
    eu.publish(TOPIC, 0..10).await;
    eu.await_shipped("asia").await;
    eu.path_to("asia").cut();
    eu.publish(TOPIC, 10..20).await;
    eu.await_shipped("us").await;

    eu.wipe().await;
    eu.path_to("asia").heal();
    eu.control().namespace(NAMESPACE, active_active(&["eu", "us", "asia"])).await;
    for region in [&eu, &asia, &us] {
        assert_eq!(region.read(TOPIC, 20).await, numbered("eu", 0..20), "in {}", region.name);
    }
}

#[tokio::test]
async fn a_wiped_region_does_not_reuse_the_schema_versions_that_it_has_forgotten() {
    let [eu, mut us] = replicated().await;
    typed_producer(&us, "price").await.send_all(["price"]).await;
    us.await_shipped("eu").await;

    eu.path_to("us").cut();
    us.wipe().await;
    us.control().namespace(NAMESPACE, active_active(&["eu", "us"])).await;
    typed_producer(&us, "total").await.send_all(["total"]).await;
    eu.path_to("us").heal();
    tokio::join!(assert_decodes(&eu, 2), assert_decodes(&us, 2));
}

#[tokio::test]
async fn a_region_that_is_added_to_a_namespace_gets_its_history() {
    let [eu, us] = federate().await;
    eu.control().namespace(NAMESPACE, active_active(&["eu"])).await;
    eu.publish(TOPIC, 0..100).await;
    for region in [&us, &eu] {
        region.control().namespace(NAMESPACE, active_active(&["eu", "us"])).await;
    }
    assert_eq!(us.read(TOPIC, 100).await, numbered("eu", 0..100));
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to) } else { _ = std::fs::copy(from, to).unwrap() }
    }
}

/// Backs `region` up, runs `meanwhile`, and restores it.
async fn roll_back(region: &mut Region, meanwhile: impl AsyncFnOnce(&Region)) {
    let (data, backup) = (region.broker.data_dir(), region.broker.data_dir().with_extension("backup"));
    region.broker.kill();
    copy_folder(&data, &backup);
    region.broker.restart().await;
    meanwhile(region).await;
    region.broker.kill();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(backup, data).unwrap();
    region.broker.restart().await;
}

#[tokio::test]
async fn a_peer_that_is_restored_from_a_backup_gets_again_what_it_lost() {
    let [eu, mut us] = replicated().await;
    eu.publish(TOPIC, 0..10).await;
    eu.await_shipped("us").await;
    roll_back(&mut us, async |_| {
        eu.publish(TOPIC, 10..20).await;
        eu.await_shipped("us").await;
    })
    .await;
    eu.publish(TOPIC, 20..30).await;
    assert_eq!(us.read(TOPIC, 30).await, numbered("eu", 0..30));
}

#[tokio::test]
async fn a_sender_that_is_restored_from_a_backup_is_stuck_so_that_nothing_is_skipped_in_silence() {
    let [mut eu, us] = replicated().await;
    eu.publish(TOPIC, 0..10).await;
    roll_back(&mut eu, async |eu| {
        eu.publish(TOPIC, 10..20).await;
        eu.await_shipped("us").await;
    })
    .await;
    eu.publish(TOPIC, 20..21).await;
    eu.await_stuck("us", TOPIC, "that eu has forgotten").await;

    // Its places have now passed those that the peer holds, and they still do not agree.
    eu.publish(TOPIC, 21..40).await;
    eu.broker.restart().await;
    eu.await_stuck("us", TOPIC, "that eu has forgotten").await;
    assert_eq!(us.read(TOPIC, 20).await, numbered("eu", 0..20));
}
