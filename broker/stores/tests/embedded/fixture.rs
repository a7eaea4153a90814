//! A data folder to test in, and records whose bytes say where they belong.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use geminga_stores::conformance::Factory;
use geminga_stores::embedded::{self, Options};
use geminga_stores::{Change, Error, Expect, Lifetime, Log, Priority, ReadLimit, Record, Store};
use tempfile::TempDir;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const ALL: ReadLimit = ReadLimit { records: usize::MAX, bytes: usize::MAX };
pub const NEVER: Duration = Duration::from_secs(3600);

pub struct Folder {
    dir: TempDir,
    pub options: Options,
}

/// A folder's files by their paths in it.
pub type Image = BTreeMap<PathBuf, Vec<u8>>;

impl Folder {
    pub fn new() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        Self::inside(&std::env::temp_dir(), options)
    }

    pub fn inside(parent: &Path, options: Options) -> Self {
        Self { dir: TempDir::new_in(parent).unwrap(), options }
    }

    pub fn from_image(image: &Image, options: Options) -> Self {
        let folder = Self::with(options);
        fs::create_dir(folder.path("segments")).unwrap();
        image.iter().for_each(|(name, bytes)| fs::write(folder.path(name), bytes).unwrap());
        folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub async fn try_open(&self) -> Result<Store, Error> {
        embedded::open(self.dir.path(), self.options.clone()).await
    }

    pub async fn refusal(&self) -> Error {
        self.try_open().await.err().expect("the store opened")
    }

    /// What killing the process would leave. Two equal copies in a row show the folder as of one moment.
    pub fn image(&self) -> Image {
        let copy = || -> io::Result<Image> {
            let mut names = ["format", "index.redb", "catalog.redb"].map(PathBuf::from).to_vec();
            names.extend(self.segments().into_keys().map(|name| Path::new("segments").join(name)));
            names.into_iter().map(|name| fs::read(self.path(&name)).map(|bytes| (name, bytes))).collect()
        };
        let steady = |_| copy().ok().filter(|first| copy().is_ok_and(|second| *first == second));
        (0..10_000).find_map(steady).expect("the folder never stood still")
    }

    /// Each file in `segments`.
    pub fn segments(&self) -> BTreeMap<String, fs::Metadata> {
        let entries = fs::read_dir(self.path("segments")).unwrap().flatten();
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?))).collect()
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments().values().map(MetadataExt::size).sum()
    }
}

impl Factory for Folder {
    async fn open(&self) -> Store {
        self.try_open().await.unwrap()
    }
}

pub async fn bulk(store: &Store, name: &str) -> Arc<dyn Log> {
    store.logs.open(name, Priority::Bulk).await.unwrap()
}

/// `size` is rounded up to a multiple of 16.
pub fn body(number: u64, size: u64) -> Bytes {
    format!("<record {number:07}>").repeat(size.div_ceil(16) as usize).into()
}

pub fn record(number: u64, size: u64) -> Record {
    Record { head: Bytes::new(), body: body(number, size) }
}

/// Appends `count` records, each numbered by its offset.
pub async fn extend(log: &dyn Log, count: u64, size: u64) -> Result<(), Error> {
    let end = log.extent().end;
    log.append((end..end + count).map(|number| record(number, size)).collect()).await
}

/// Checks a log that was written by [`extend`].
pub async fn assert_intact(log: &dyn Log) {
    let mut offset = log.extent().start;
    while offset < log.extent().end {
        for read in log.read(offset, ALL).await.unwrap() {
            assert!(read == body(offset, read.len().max(1) as u64), "record {offset} is wrong");
            offset += 1;
        }
    }
}

pub fn put(key: &str, value: impl Into<Bytes>) -> Vec<Change> {
    vec![Change::Put { key: key.into(), value: value.into(), expect: Expect::Anything, lifetime: Lifetime::Durable }]
}

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
