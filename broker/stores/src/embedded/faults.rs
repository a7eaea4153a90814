//! A switch that holds or fails a store's syncs, so that tests can show what is confirmed and when.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

/// Acts on every sync of the stores that were given a clone of it: logs, index and catalog. Inert by default.
#[derive(Debug, Clone, Default)]
pub struct Faults(Arc<Gate>);

#[derive(Debug, Default)]
struct Gate {
    mode: Mutex<Mode>,
    changed: Condvar,
    waiting: watch::Sender<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Pass,
    Hold,
    Fail,
}

impl Faults {
    /// Syncs that begin from now on wait.
    pub fn hold_syncs(&self) {
        self.set(Mode::Hold);
    }

    /// Held and later syncs go ahead. A store whose sync has already failed stays failed.
    pub fn release_syncs(&self) {
        self.set(Mode::Pass);
    }

    /// Held and later syncs fail.
    pub fn fail_syncs(&self) {
        self.set(Mode::Fail);
    }

    /// Waits until a sync is being held.
    pub async fn sync_is_held(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.0.waiting.subscribe().wait_for(|waiting| *waiting > 0).await;
    }

    /// Called before each sync. Setting `abandoned` and then calling [`Self::wake`] fails a held one.
    pub(super) fn pass(&self, abandoned: &AtomicBool) -> io::Result<()> {
        let mut mode = self.0.mode.lock();
        if *mode == Mode::Hold {
            self.0.waiting.send_modify(|waiting| *waiting += 1);
            self.0.changed.wait_while(&mut mode, |mode| *mode == Mode::Hold && !abandoned.load(Ordering::SeqCst));
            self.0.waiting.send_modify(|waiting| *waiting -= 1);
        }
        if *mode == Mode::Pass { Ok(()) } else { Err(io::Error::other("injected fault")) }
    }

    pub(super) fn wake(&self) {
        let _mode = self.0.mode.lock();
        self.0.changed.notify_all();
    }

    fn set(&self, mode: Mode) {
        *self.0.mode.lock() = mode;
        self.0.changed.notify_all();
    }
}
