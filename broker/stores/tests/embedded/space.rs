//! Space comes back, and files are reused safely.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use geminga_stores::conformance::Factory;
use geminga_stores::embedded::Options;
use geminga_stores::{Error, ReadLimit};

use crate::fixture::*;

fn folder(checkpoint_interval: Duration) -> Folder {
    Folder::with(Options { segment_bytes: 64 * KIB, checkpoint_interval, ..Options::default() })
}

const OFTEN: Duration = Duration::from_millis(5);

#[tokio::test]
async fn trims_and_deletes_give_space_back() {
    let folder = folder(OFTEN);
    let store = folder.open().await;
    let (trimmed, deleted) = (bulk(&store, "trimmed").await, bulk(&store, "deleted").await);
    for _ in 0..64 {
        extend(&*trimmed, 16, KIB).await.unwrap();
        extend(&*deleted, 16, KIB).await.unwrap();
    }
    assert!(folder.segment_bytes() > 2 * MIB);
    store.logs.delete("deleted").await.unwrap();
    trimmed.trim(768).await.unwrap();
    until("a quarter of one log is left", || folder.segment_bytes() < 600 * KIB).await;
    assert_intact(&*trimmed).await;
    trimmed.trim(u64::MAX).await.unwrap();
    until("nothing is left", || folder.segment_bytes() < 16 * KIB).await;
}

#[tokio::test]
async fn a_few_old_records_do_not_pin_their_segments() {
    let folder = folder(NEVER);
    let store = folder.open().await;
    let (kept, busy) = (bulk(&store, "kept").await, bulk(&store, "busy").await);
    for _ in 0..100 {
        extend(&*kept, 1, 16).await.unwrap();
        extend(&*busy, 40, KIB).await.unwrap();
    }
    busy.trim(u64::MAX).await.unwrap();
    until("the old records have moved", || folder.segment_bytes() < 700 * KIB).await;
    assert_intact(&*kept).await;

    let killed = Folder::from_image(&folder.image(), folder.options.clone());
    let kept = bulk(&killed.open().await, "kept").await;
    assert_eq!(kept.extent().end, 100);
    assert_intact(&*kept).await;
}

#[tokio::test]
async fn a_recycled_file_never_brings_its_old_records_back() {
    let folder = folder(NEVER);
    let store = folder.open().await;
    let log = bulk(&store, "a").await;
    // Every append takes this much, so old groups lie exactly where recovery looks for the next one.
    const GROUP: usize = 4160;
    let mut spares = HashMap::new();
    let mut old = None;
    for _ in 0..10_000 {
        extend(&*log, 1, 4 * KIB).await.unwrap();
        log.trim(log.extent().end - 1).await.unwrap();
        let files = folder.segments();
        for (name, file) in files.iter().filter(|(name, _)| name.ends_with("spare") && !name.starts_with("journal")) {
            spares.extend(fs::read(folder.path("segments").join(name)).map(|bytes| (file.ino(), bytes)));
        }
        let (_, active) = files.iter().rfind(|(name, _)| name.starts_with("journal")).unwrap();
        // A segment takes 16 appends. Stop in the middle of one.
        if log.extent().end % 16 == 8 && active.size() >= 64 * KIB {
            old = spares.remove(&active.ino());
        }
        if old.is_some() {
            break;
        }
    }
    folder.options.faults.hold_syncs();
    let mut image = folder.image();
    // Lose the unsynced end mark, and put a group from the file's last use in its place.
    let mut journal = image.iter_mut().filter(|(name, _)| name.to_string_lossy().contains("journal"));
    let active = journal.next_back().unwrap().1;
    let old = old.expect("no file was recycled");
    let salt = active[24..32].to_vec();
    let is_group = |at: &usize| active[*at..][..8] == salt && active[*at + 16..][..8] != [0; 8];
    let end = 40 + GROUP * (40..active.len()).step_by(GROUP).take_while(is_group).count();
    assert_eq!(old[end..][..8], old[40..48], "an old group begins here");
    active[end..][..GROUP].copy_from_slice(&old[end..][..GROUP]);

    let killed = Folder::from_image(&image, Options::default());
    let recovered = bulk(&killed.open().await, "a").await;
    assert_eq!(recovered.extent().end, log.extent().end);
    assert_intact(&*recovered).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn reads_stay_right_while_frames_move_and_files_are_reused() {
    let folder = folder(Duration::from_millis(1));
    let store = folder.open().await;
    let (slow, busy) = (bulk(&store, "slow").await, bulk(&store, "busy").await);
    let readers = [slow.clone(), busy.clone()].map(|log| {
        tokio::spawn(async move {
            let mut checked = 0;
            loop {
                let from = log.extent().start;
                match log.read(from, ReadLimit { records: 50, bytes: usize::MAX }).await {
                    Ok(records) => (from..).zip(records).for_each(|(offset, read)| {
                        assert!(read == body(offset, read.len() as u64), "record {offset} is wrong");
                        checked += 1;
                    }),
                    Err(Error::Trimmed { .. }) => {}
                    Err(Error::Fenced) => return checked,
                    Err(error) => panic!("{error}"),
                }
            }
        })
    });
    for _ in 0..300 {
        extend(&*slow, 1, 64).await.unwrap();
        extend(&*busy, 20, KIB).await.unwrap();
        slow.trim(slow.extent().end.saturating_sub(50)).await.unwrap();
        busy.trim(busy.extent().end.saturating_sub(30)).await.unwrap();
    }
    for (name, reader) in ["slow", "busy"].into_iter().zip(readers) {
        bulk(&store, name).await;
        assert!(reader.await.unwrap() > 0);
    }
}
