//! A data folder to test in.

use geminga_stores::Store;
use geminga_stores::conformance::Factory;
use geminga_stores::embedded::{self, Options};
use tempfile::TempDir;

pub struct Folder {
    dir: TempDir,
    pub options: Options,
}

impl Folder {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), options: Options::default() }
    }
}

impl Factory for Folder {
    async fn open(&self) -> Store {
        embedded::open(self.dir.path(), self.options.clone()).await.unwrap()
    }
}
