//! Watches the manifests for edits. Polling sees every way of saving a file, on every file system.

use std::path::{Path, PathBuf};
use std::time::Duration;

use geminga_crds::manifests::{self, Problem, Secrets, Source};
use jiff::Timestamp;
use tokio::sync::mpsc;

use super::declared::{Declared, Objects};

const INTERVAL: Duration = Duration::from_millis(300);

pub(super) type Edit = Result<(Objects, Secrets), Vec<Problem>>;

/// Gives the files as they are now, then each edit. It ends if a path is a pipe, which can be read only once.
pub(super) fn follow(paths: Vec<PathBuf>) -> mpsc::Receiver<Edit> {
    let (edits, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut declared = Declared::default();
        let mut judge = |sources: &[Source]| Ok((declared.update(sources, Timestamp::now())?, declared.secrets()));
        let mut judged = manifests::read(&paths);
        _ = edits.blocking_send(judge(&judged));
        if !paths.iter().all(|path| path != Path::new("-") && (path.is_file() || path.is_dir())) {
            return;
        }
        let mut seen = judged.clone();
        while !edits.is_closed() {
            std::thread::sleep(INTERVAL);
            let now = manifests::read(&paths);
            // Part of a file can be valid too, so an edit counts only once it has stood still.
            if now == seen && now != judged {
                judged.clone_from(&now);
                _ = edits.blocking_send(judge(&judged));
            }
            seen = now;
        }
    });
    receiver
}
