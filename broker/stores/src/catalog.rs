//! A compare-and-set store for small records.

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::Error;

/// The most bytes in one value.
pub const MAX_VALUE_BYTES: usize = 512 << 10;

/// Keys are paths such as `topics/pay/orders/created`. A key's parent need not exist.
#[async_trait]
pub trait Catalog: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Item>, Error>;

    /// Up to `limit` keys directly under `parent`, as their last segments, in order, after the segment `after`.
    async fn list(&self, parent: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Item)>, Error>;

    /// Makes all of the changes durable, or none. Returns the version that each key put now has.
    async fn commit(&self, changes: Vec<Change>) -> Result<Version, Error>;

    /// Changes committed from now on to keys anywhere under `parent`.
    fn watch(&self, parent: &str) -> BoxStream<'static, Event>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub value: Bytes,
    pub version: Version,
}

/// Rises with each commit and is never reused, even for a key that was deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Put {
        key: String,
        value: Bytes,
        expect: Expect,
        lifetime: Lifetime,
    },
    Delete {
        key: String,
        expect: Expect,
    },
    /// Changes nothing, but fails the commit unless the key is as expected.
    Check {
        key: String,
        expect: Expect,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Version(Version),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Durable,
    /// Gone once this process closes the store or dies.
    Session,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// This key was put or deleted.
    Changed(String),
    /// The watcher fell behind. Read everything again.
    Missed,
}
