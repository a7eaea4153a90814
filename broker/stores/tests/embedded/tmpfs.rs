//! A real full disk. Each test runs itself again in a private mount namespace that has an 8 MiB tmpfs.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use geminga_stores::conformance::Factory;
use geminga_stores::embedded::Options;
use geminga_stores::{Error, Priority, Space};

use crate::fixture::*;
use crate::full::{acknowledge, fill_and_drain};

/// The mount, in the inner run. The outer run gets `None` once the inner one has passed.
fn small_disk() -> Option<PathBuf> {
    const MOUNT: &str = "GEMINGA_TEST_TMPFS";
    if let Some(mount) = std::env::var_os(MOUNT) {
        return Some(mount.into());
    }
    let mount = tempfile::tempdir().unwrap();
    let script = format!(r#"mount -t tmpfs -o size=8m tmpfs "${MOUNT}" && exec "$@""#);
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]).arg(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", std::thread::current().name().unwrap()]).env(MOUNT, mount.path());
    let output = command.output().expect("unshare is installed");
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("ok. 1 passed"), "{report}");
    None
}

#[tokio::test]
#[ignore = "mounts a tmpfs with `unshare`, which needs Linux and user namespaces"]
async fn a_small_disk_fills_and_drains_again_and_again() {
    let Some(mount) = small_disk() else { return };
    fill_and_drain(&Folder::inside(&mount, Options::default()), 8 * MIB).await;
}

#[tokio::test]
#[ignore = "mounts a tmpfs with `unshare`, which needs Linux and user namespaces"]
async fn acks_go_on_when_another_program_takes_every_free_block() {
    let Some(mount) = small_disk() else { return };
    let folder = Folder::inside(&mount, Options::default());
    let store = folder.open().await;
    let entries = bulk(&store, "entries").await;
    extend(&*entries, 100, KIB).await.unwrap();
    let mut hog = tempfile::tempfile_in(&mount).unwrap();
    let mut take_the_rest = || {
        let error = std::iter::repeat_with(|| hog.write_all(&[1; 4096])).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    };
    take_the_rest();
    assert_eq!(extend(&*entries, 100, KIB).await, Err(Error::Full));
    assert_eq!(store.logs.space(), Space::Full);
    acknowledge(&store, 100).await;

    // It starts on a full disk, too.
    store.logs.close().await.unwrap();
    take_the_rest();
    let store = folder.open().await;
    acknowledge(&store, 5).await;

    // With even the reserve taken, writes fail cleanly and reads go on.
    let refused = async {
        for n in 0..1000 {
            take_the_rest();
            store.catalog.commit(put(&format!("more/{n}"), vec![1; 3000])).await?;
        }
        Ok(())
    };
    assert_eq!(refused.await, Err(Error::Full));
    let entries = bulk(&store, "entries").await;
    assert_intact(&*entries).await;

    drop(hog);
    until("there is room", || store.logs.space() == Space::Plenty).await;
    extend(&*entries, 100, KIB).await.unwrap();
    acknowledge(&store, 5).await;
    assert_eq!(entries.extent().end, 200);
    assert_intact(&*entries).await;
    store.logs.close().await.unwrap();
}

#[tokio::test]
#[ignore = "mounts a tmpfs with `unshare`, which needs Linux and user namespaces"]
async fn space_that_vanishes_in_the_middle_of_writes_loses_nothing() {
    let Some(mount) = small_disk() else { return };
    let folder =
        Folder::inside(&mount, Options { checkpoint_interval: Duration::from_millis(1), ..Options::default() });
    let store = folder.open().await;
    // Grabs each block as it is freed, the reserve's too, so that admitted writes and commits meet ENOSPC.
    let hog = std::thread::spawn(move || {
        for _ in 0..40 {
            let mut file = tempfile::tempfile_in(&mount).unwrap();
            (0..60_000).for_each(|_| drop(file.write_all(&[1; 4096])));
            drop(file);
            std::thread::sleep(Duration::from_millis(15));
        }
    });
    let (mut ends, mut value, mut refusals) = ([0; 2], None, 0);
    let logs = [("entries", Priority::Bulk), ("state", Priority::Essential)];
    for round in (0..1_000_000).take_while(|_| !hog.is_finished()) {
        for ((name, priority), end) in logs.into_iter().zip(&mut ends) {
            let log = store.logs.open(name, priority).await.unwrap();
            assert_eq!(log.extent().end, *end);
            match extend(&*log, 20, KIB).await {
                Ok(()) => *end += 20,
                Err(Error::Full) => refusals += 1,
                Err(error) => panic!("{error}"),
            }
            log.trim(end.saturating_sub(50)).await.unwrap();
            assert_intact(&*log).await;
        }
        let next = body(round, round % 50 * KIB);
        match store.catalog.commit(put("key", next.clone())).await {
            Ok(_) => value = Some(next),
            Err(error) => assert_eq!(error, Error::Full),
        }
        assert!(store.catalog.get("key").await.unwrap().map(|item| item.value) == value);
    }
    hog.join().unwrap();
    assert!(refusals > 0 && ends[0] > 0);

    drop(store);
    let store = folder.open().await;
    for ((name, _), end) in logs.into_iter().zip(ends) {
        let log = bulk(&store, name).await;
        assert_eq!(log.extent().end, end);
        assert_intact(&*log).await;
    }
    assert!(store.catalog.get("key").await.unwrap().map(|item| item.value) == value);
}
