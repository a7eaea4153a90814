//! A full disk refuses messages, keeps acks and clean-up working, and recovers with no restart.

use futures::future::try_join_all;
use geminga_stores::conformance::Factory;
use geminga_stores::embedded::Options;
use geminga_stores::{Change, Error, Expect, Priority, Space, Store};

use crate::fixture::*;

fn small_folder(capacity: u64) -> Folder {
    Folder::with(Options { capacity_bytes: Some(capacity), ..Options::default() })
}

#[tokio::test]
async fn a_small_volume_fills_and_drains_again_and_again() {
    fill_and_drain(&small_folder(8 * MIB), 8 * MIB).await;
}

#[tokio::test]
async fn draining_one_of_two_interleaved_logs_makes_room() {
    let folder = small_folder(8 * MIB);
    let store = folder.open().await;
    let logs = [bulk(&store, "drained").await, bulk(&store, "kept").await];
    while try_join_all([extend(&*logs[0], 16, KIB), extend(&*logs[1], 32, KIB)]).await.is_ok() {}
    store.logs.delete("drained").await.unwrap();
    until("there is room", || store.logs.space() != Space::Full).await;
    let kept = bulk(&store, "kept").await;
    extend(&*kept, 16, KIB).await.unwrap();
    assert_intact(&*kept).await;
}

#[tokio::test]
async fn deletes_work_even_when_the_reserve_is_spent() {
    let folder = small_folder(8 * MIB);
    let store = folder.open().await;
    let hoard = store.logs.open("hoard", Priority::Essential).await.unwrap();
    while extend(&*hoard, 32, KIB).await.is_ok() {}
    assert_eq!(extend(&*hoard, 1, 16).await, Err(Error::Full), "a small append would leave a gap");
    assert_eq!(store.catalog.commit(put("big", vec![0; 400 << 10])).await, Err(Error::Full));
    store.catalog.commit(vec![Change::Delete { key: "big".into(), expect: Expect::Absent }]).await.unwrap();
    store.logs.delete("hoard").await.unwrap();
    until("there is room", || store.logs.space() == Space::Plenty).await;
}

pub async fn fill_and_drain(folder: &Folder, volume: u64) {
    let store = folder.open().await;
    for _ in 0..3 {
        let entries = bulk(&store, "entries").await;
        let mut seen = Vec::new();
        let refusal = loop {
            seen.push(store.logs.space());
            if let Err(error) = extend(&*entries, 32, KIB).await {
                break error;
            }
        };
        assert_eq!(refusal, Error::Full);
        assert!(seen.contains(&Space::Plenty) && seen.contains(&Space::Short));
        assert!((volume / 2..volume).contains(&entries.extent().bytes), "{:?}", entries.extent());

        // More than the whole reserve, so it works only if the acks' own waste is cleaned up meanwhile.
        acknowledge(&store, 300).await;
        assert_intact(&*entries).await;
        entries.trim(u64::MAX).await.unwrap();
        until("there is room", || store.logs.space() == Space::Plenty).await;
    }
    store.logs.close().await.unwrap();
}

/// Writes 10 KiB of acks each round, keeping only the latest few, and commits to the catalog now and then.
pub async fn acknowledge(store: &Store, rounds: u64) {
    let state = store.logs.open("state", Priority::Essential).await.unwrap();
    for round in 0..rounds {
        extend(&*state, 10, KIB).await.unwrap();
        state.trim(state.extent().end.saturating_sub(15)).await.unwrap();
        if round % 20 == 0 {
            store.catalog.commit(put("progress", round.to_string())).await.unwrap();
        }
    }
    assert_intact(&*state).await;
}
