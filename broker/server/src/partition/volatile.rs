//! The log of a `non-persistent://` topic. It counts records and keeps none.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use geminga_stores::{Error, Extent, Log, ReadLimit, Record};

#[derive(Default)]
pub struct Volatile(AtomicU64);

#[async_trait]
impl Log for Volatile {
    fn extent(&self) -> Extent {
        let end = self.0.load(Relaxed);
        Extent { start: end, end, bytes: 0 }
    }

    fn append(&self, records: Vec<Record>) -> BoxFuture<'static, Result<(), Error>> {
        self.0.fetch_add(records.len() as u64, Relaxed);
        Box::pin(async { Ok(()) })
    }

    async fn read(&self, from: u64, _: ReadLimit) -> Result<Vec<Bytes>, Error> {
        let start = self.extent().start;
        if from < start { Err(Error::Trimmed { start }) } else { Ok(Vec::new()) }
    }

    async fn trim(&self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    async fn truncate(&self, from: u64) -> Result<(), Error> {
        self.0.store(from, Relaxed);
        Ok(())
    }
}
