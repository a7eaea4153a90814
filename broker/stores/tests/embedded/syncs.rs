//! Nothing is confirmed before its sync, or after one has failed.

use futures::FutureExt;
use futures::future::try_join_all;
use geminga_stores::conformance::Factory;
use geminga_stores::embedded::Options;
use geminga_stores::{Error, Priority};

use crate::fixture::*;

/// With no checkpoints, a held sync is the one that the test caused.
fn quiet_folder() -> Folder {
    Folder::with(Options { checkpoint_interval: NEVER, ..Options::default() })
}

#[tokio::test]
async fn an_append_is_neither_confirmed_nor_visible_while_its_sync_is_held() {
    let folder = quiet_folder();
    let faults = &folder.options.faults;
    let log = bulk(&folder.open().await, "a").await;
    faults.hold_syncs();
    let mut append = log.append(vec![record(0, 16)]);
    faults.sync_is_held().await;
    assert_eq!(log.read(0, ALL).await, Ok(Vec::new()));
    assert_eq!((&mut append).now_or_never(), None);
    faults.release_syncs();
    append.await.unwrap();
    assert_eq!(log.extent().end, 1);
}

#[tokio::test]
async fn a_commit_is_neither_confirmed_nor_visible_while_its_sync_is_held() {
    let folder = quiet_folder();
    let (store, faults) = (folder.open().await, &folder.options.faults);
    faults.hold_syncs();
    let mut commit = store.catalog.commit(put("key", "value"));
    assert_eq!((&mut commit).now_or_never(), None);
    faults.sync_is_held().await;
    assert_eq!(store.catalog.get("key").await, Ok(None));
    assert_eq!((&mut commit).now_or_never(), None);
    faults.release_syncs();
    commit.await.unwrap();
}

#[tokio::test]
async fn appends_to_many_logs_share_one_write() {
    let folder = quiet_folder();
    let (store, faults) = (folder.open().await, &folder.options.faults);
    let logs =
        try_join_all((0..100).map(async |n| store.logs.open(&n.to_string(), Priority::Bulk).await)).await.unwrap();
    faults.hold_syncs();
    let first = logs[0].append(vec![record(0, 16)]);
    faults.sync_is_held().await;
    let rest: Vec<_> = logs.iter().map(|log| log.append(vec![record(1, 16)])).collect();
    faults.release_syncs();
    first.await.unwrap();
    try_join_all(rest).await.unwrap();
    store.logs.close().await.unwrap();

    // The salt begins each group, and is also in the segment's header and the end mark.
    let bytes = std::fs::read(folder.path("segments/journal-000000000001")).unwrap();
    assert_eq!(bytes.chunks(8).filter(|word| *word == &bytes[24..32]).count() - 2, 2);
}

#[tokio::test]
async fn opening_trimming_and_listing_need_no_sync() {
    let folder = quiet_folder();
    let store = folder.open().await;
    let log = bulk(&store, "a").await;
    extend(&*log, 10, 16).await.unwrap();
    folder.options.faults.hold_syncs();
    bulk(&store, "never written").await;
    log.trim(4).await.unwrap();
    assert_eq!(store.logs.list("", None, 9).await.unwrap()[0].1.start, 4);
}

#[tokio::test]
async fn after_a_failed_sync_nothing_is_confirmed_until_a_restart() {
    for in_catalog in [false, true] {
        let folder = quiet_folder();
        let (store, faults) = (folder.open().await, &folder.options.faults);
        let (log, other) = (bulk(&store, "a").await, bulk(&store, "b").await);
        extend(&*log, 3, 16).await.unwrap();
        assert_eq!(store.logs.failure().now_or_never(), None);

        faults.fail_syncs();
        let failed = match in_catalog {
            true => store.catalog.commit(put("key", "value")).await.unwrap_err(),
            false => extend(&*log, 1, 16).await.unwrap_err(),
        };
        faults.release_syncs();
        assert!(matches!(&failed, Error::Unavailable(text) if text.contains("cannot sync")), "{failed:?}");
        assert_eq!(store.logs.failure().await, failed);
        assert_eq!(extend(&*other, 1, 16).await, Err(failed.clone()));
        assert_eq!(store.catalog.commit(put("other", "value")).await, Err(failed.clone()));
        assert_eq!(store.logs.delete("a").await, Err(failed.clone()));
        assert_eq!(log.extent().end, 3);
        assert_eq!(store.logs.close().await, Err(failed));

        let store = folder.open().await;
        let log = bulk(&store, "a").await;
        assert!(log.extent().end >= 3);
        assert_intact(&*log).await;
        assert_eq!(bulk(&store, "b").await.extent().end, 0);
    }
}
