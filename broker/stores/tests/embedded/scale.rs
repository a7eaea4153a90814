//! Memory and open files do not grow with what is stored. Run each test alone, since it measures the process.

use std::time::Instant;

use futures::{StreamExt, stream};
use geminga_stores::conformance::Factory;
use geminga_stores::{ReadLimit, Record};

use crate::fixture::*;

#[tokio::test]
#[ignore = "takes minutes and measures the whole process, on Linux"]
async fn a_million_idle_logs_take_little_memory() {
    let folder = Folder::new();
    let store = folder.open().await;
    let name = |n: u64| format!("tenant/namespace/topic-{n}/entries");
    let opened = stream::iter(0..1_000_000).then(async |n| bulk(&store, &name(n)).await);
    opened.for_each_concurrent(2000, async |log| extend(&*log, 1, 100).await.unwrap()).await;
    store.logs.close().await.unwrap();

    let began = Instant::now();
    let store = folder.open().await;
    println!("start: {:?}", began.elapsed());
    for n in [0, 500_000, 999_999] {
        assert_eq!(bulk(&store, &name(n)).await.read(0, ALL).await, Ok(vec![body(0, 100)]));
    }
    assert_small(&folder);
}

#[tokio::test]
#[ignore = "writes 5 GiB and measures the whole process, on Linux"]
async fn a_large_backlog_takes_little_memory() {
    let folder = Folder::new();
    let store = folder.open().await;
    let log = bulk(&store, "a").await;
    let batch = vec![Record { head: "head".into(), body: body(0, KIB) }; 1024];
    stream::iter(0..5 * 1024).for_each_concurrent(8, async |_| log.append(batch.clone()).await.unwrap()).await;
    let mut offset = 0;
    while offset < 5 * MIB {
        let read = log.read(offset, ReadLimit { records: 1000, bytes: 1 << 20 }).await.unwrap();
        assert!(read[0].ends_with(&batch[0].body));
        offset += read.len() as u64;
    }
    assert_small(&folder);
}

fn assert_small(folder: &Folder) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    let peak = peak.unwrap().parse::<u64>().unwrap() * KIB;
    let files = std::fs::read_dir("/proc/self/fd").unwrap().count();
    let index = folder.path("index.redb").metadata().unwrap().len();
    println!("peak memory: {} MiB; open files: {files}; index: {} MiB", peak / MIB, index / MIB);
    assert!(peak < 96 * MIB && files < 100);
}
