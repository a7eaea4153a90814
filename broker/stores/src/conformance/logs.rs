//! The cases for [`Logs`](crate::Logs) and [`Log`].

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{join_all, try_join_all};

use super::{Factory, reopen};
use crate::{Error, Extent, Log, MAX_RECORD_BYTES, Priority, ReadLimit, Record, Store};

const ALL: ReadLimit = ReadLimit { records: usize::MAX, bytes: usize::MAX };

pub async fn an_unwritten_log_is_empty_and_unlisted(factory: &impl Factory) {
    let store = factory.open().await;
    let log = open(&store, "a").await;
    log.append(Vec::new()).await.unwrap();
    log.trim(5).await.unwrap();
    assert_eq!(log.extent(), Extent::default());
    assert_eq!(log.read(0, ALL).await, Ok(Vec::new()));
    assert_eq!(store.logs.list("", None, 10).await, Ok(Vec::new()));
}

pub async fn records_read_back_in_call_order_after_a_reopen(factory: &impl Factory) {
    let store = factory.open().await;
    let (a, b) = (open(&store, "a").await, open(&store, "a/b é").await);
    let appends: Vec<_> = (0..300).flat_map(|n| [a.append(records(n..n + 1)), b.append(records(n..n + 1))]).collect();
    // Awaited backwards: it is the calls that set the order.
    try_join_all(appends.into_iter().rev()).await.unwrap();
    let large = Record { head: Bytes::new(), body: vec![7; 6 << 20].into() };
    b.append(vec![Record::default(), large.clone()]).await.unwrap();
    assert_eq!(read_from(&*a, 0).await, stored(0..300));

    let store = reopen(factory, store).await;
    let (a, b) = (open(&store, "a").await, open(&store, "a/b é").await);
    assert_eq!(a.extent(), extent(0..300));
    assert_eq!(read_from(&*a, 0).await, stored(0..300));
    assert!(read_from(&*b, 299).await == [stored(299..300), vec![Bytes::new(), large.body]].concat());
}

pub async fn a_read_keeps_to_its_limit_but_gives_at_least_one_record(factory: &impl Factory) {
    let store = factory.open().await;
    let log = filled(&store, "a", 20).await;
    for (records, bytes, most) in [(3, 1000, 3), (100, 25, 2), (100, 1, 1), (0, 0, 1)] {
        let read = log.read(5, ReadLimit { records, bytes }).await.unwrap();
        assert!((1..=most).contains(&read.len()), "{} records for a limit of {records} and {bytes} bytes", read.len());
        assert_eq!(read, stored(5..5 + read.len() as u64));
    }
    assert_eq!(log.read(20, ALL).await, Ok(Vec::new()));
    assert_eq!(log.read(u64::MAX, ALL).await, Ok(Vec::new()));
}

pub async fn a_trim_drops_the_head_and_keeps_the_offsets(factory: &impl Factory) {
    let store = factory.open().await;
    let log = filled(&store, "a", 20).await;
    log.trim(7).await.unwrap();
    log.trim(3).await.unwrap();
    assert_eq!(log.extent(), extent(7..20));
    assert_eq!(log.read(6, ALL).await, Err(Error::Trimmed { start: 7 }));
    assert_eq!(read_from(&*log, 7).await, stored(7..20));
    log.trim(u64::MAX).await.unwrap();
    assert_eq!(log.extent(), extent(20..20));
    assert_eq!(store.logs.list("", None, 10).await, Ok(Vec::new()));

    let store = reopen(factory, store).await;
    let log = open(&store, "a").await;
    log.append(records(20..21)).await.unwrap();
    assert_eq!(log.extent(), extent(20..21));
}

pub async fn a_truncated_log_continues_from_the_cut(factory: &impl Factory) {
    let store = factory.open().await;
    filled(&store, "a", 20).await;
    let store = reopen(factory, store).await;
    let log = open(&store, "a").await;
    log.truncate(20).await.unwrap();
    log.truncate(8).await.unwrap();
    assert_eq!(log.extent(), extent(0..8));
    log.append(records(100..102)).await.unwrap();
    let expected = [stored(0..8), stored(100..102)].concat();
    assert_eq!(read_from(&*log, 0).await, expected);

    let store = reopen(factory, store).await;
    assert_eq!(read_from(&*open(&store, "a").await, 0).await, expected);
}

pub async fn a_truncation_outside_the_log_is_refused(factory: &impl Factory) {
    let store = factory.open().await;
    let log = filled(&store, "a", 20).await;
    log.trim(5).await.unwrap();
    assert!(matches!(log.truncate(4).await, Err(Error::Refused(_))));
    assert!(matches!(log.truncate(21).await, Err(Error::Refused(_))));
    assert_eq!(log.extent(), extent(5..20));
    log.truncate(5).await.unwrap();
    assert_eq!(log.extent(), extent(5..5));
}

pub async fn opening_a_log_fences_the_earlier_handle_and_settles_its_appends(factory: &impl Factory) {
    let store = factory.open().await;
    let old = open(&store, "a").await;
    let pending: Vec<_> = (0..100).map(|n| old.append(records(n..n + 1))).collect();
    let new = open(&store, "a").await;
    let end = new.extent().end;
    let confirmed = join_all(pending).await.iter().take_while(|result| result.is_ok()).count();
    assert!(confirmed as u64 <= end);
    assert_eq!(old.append(records(0..1)).await, Err(Error::Fenced));
    assert_eq!(old.trim(1).await, Err(Error::Fenced));
    assert_eq!(old.truncate(0).await, Err(Error::Fenced));
    new.append(records(end..end + 1)).await.unwrap();
    assert_eq!(read_from(&*new, 0).await, stored(0..end + 1));
}

pub async fn a_deleted_log_starts_again_from_zero(factory: &impl Factory) {
    let store = factory.open().await;
    filled(&store, "a", 20).await.trim(5).await.unwrap();
    let store = reopen(factory, store).await;
    let old = open(&store, "a").await;
    store.logs.delete("a").await.unwrap();
    store.logs.delete("never written").await.unwrap();
    assert_eq!(old.append(records(0..1)).await, Err(Error::Fenced));
    assert_eq!(store.logs.list("", None, 10).await, Ok(Vec::new()));
    open(&store, "a").await.append(records(50..52)).await.unwrap();

    let store = reopen(factory, store).await;
    let log = open(&store, "a").await;
    assert_eq!(log.extent(), extent(0..2));
    assert_eq!(read_from(&*log, 0).await, stored(50..52));
}

pub async fn logs_are_listed_by_prefix_in_pages(factory: &impl Factory) {
    let store = factory.open().await;
    for name in ["pay/b", "pay/d", "pay/gone", "payroll", "ops/a"] {
        filled(&store, name, 2).await;
    }
    let store = reopen(factory, store).await;
    filled(&store, "pay/a", 1).await;
    filled(&store, "pay/c", 3).await;
    open(&store, "pay/d").await.trim(1).await.unwrap();
    store.logs.delete("pay/gone").await.unwrap();

    let page = |logs: &[(&str, Range<u64>)]| Ok(logs.iter().map(|(n, r)| (n.to_string(), extent(r.clone()))).collect());
    assert_eq!(store.logs.list("pay/", None, 2).await, page(&[("pay/a", 0..1), ("pay/b", 0..2)]));
    assert_eq!(store.logs.list("pay/", Some("pay/b"), 9).await, page(&[("pay/c", 0..3), ("pay/d", 1..2)]));
    assert_eq!(store.logs.list("pay/", Some("a"), 1).await, page(&[("pay/a", 0..1)]));
    assert_eq!(store.logs.list("pay/", Some("z"), 9).await, page(&[]));
    assert_eq!(store.logs.list("pay/", None, 0).await, page(&[]));
}

pub async fn appends_after_a_failed_one_fail_too(factory: &impl Factory) {
    let store = factory.open().await;
    let log = open(&store, "a").await;
    let oversized = Record { head: "x".into(), body: vec![0; MAX_RECORD_BYTES].into() };
    let results = join_all([log.append(records(0..1)), log.append(vec![oversized]), log.append(records(2..3))]).await;
    assert!(matches!(results[..], [Ok(()), Err(Error::Refused(_)), Err(_)]), "{results:?}");
    let log = open(&store, "a").await;
    log.append(records(1..2)).await.unwrap();
    assert_eq!(read_from(&*log, 0).await, stored(0..2));
}

pub async fn a_bad_name_is_refused(factory: &impl Factory) {
    let store = factory.open().await;
    for name in ["a\0b", "a\nb", &"n".repeat(2049)] {
        assert!(matches!(store.logs.open(name, Priority::Bulk).await, Err(Error::Refused(_))), "{name:?}");
    }
    assert_eq!(filled(&store, &"n".repeat(2048), 1).await.extent(), extent(0..1));
}

pub async fn closing_finishes_pending_appends_and_fails_later_calls(factory: &impl Factory) {
    let store = factory.open().await;
    let log = open(&store, "a").await;
    let pending = log.append(records(0..5));
    store.logs.close().await.unwrap();
    assert_eq!(pending.await, Ok(()));
    assert!(log.append(records(5..6)).await.is_err());
    assert!(log.read(0, ALL).await.is_err());
    assert!(store.logs.open("b", Priority::Bulk).await.is_err());
    assert!(store.catalog.commit(Vec::new()).await.is_err());
    assert_eq!(open(&factory.open().await, "a").await.extent(), extent(0..5));
}

async fn open(store: &Store, name: &str) -> Arc<dyn Log> {
    store.logs.open(name, Priority::Bulk).await.unwrap()
}

async fn filled(store: &Store, name: &str, count: u64) -> Arc<dyn Log> {
    let log = open(store, name).await;
    log.append(records(0..count)).await.unwrap();
    log
}

/// Ten bytes each.
fn records(numbers: Range<u64>) -> Vec<Record> {
    numbers.map(|n| Record { head: "n=".into(), body: format!("{n:08}").into() }).collect()
}

fn stored(numbers: Range<u64>) -> Vec<Bytes> {
    numbers.map(|n| format!("n={n:08}").into()).collect()
}

fn extent(offsets: Range<u64>) -> Extent {
    Extent { start: offsets.start, end: offsets.end, bytes: 10 * (offsets.end - offsets.start) }
}

async fn read_from(log: &dyn Log, from: u64) -> Vec<Bytes> {
    let mut all = Vec::new();
    loop {
        match log.read(from + all.len() as u64, ALL).await.unwrap() {
            more if more.is_empty() => return all,
            more => all.extend(more),
        }
    }
}
