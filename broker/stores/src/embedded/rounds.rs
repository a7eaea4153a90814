//! Lets other threads ask the janitor for a round of work, and wait for one.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Rounds {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    requested: bool,
    begun: u64,
    finished: u64,
    stopped: bool,
}

impl Rounds {
    pub fn request(&self) {
        if !std::mem::replace(&mut self.state.lock().requested, true) {
            self.changed.notify_all();
        }
    }

    /// Returns once a round that began after this call has finished, or the janitor has stopped.
    pub fn run_one(&self) {
        let mut state = self.state.lock();
        let wanted = state.begun + 1;
        state.requested = true;
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| state.finished < wanted && !state.stopped);
    }

    /// Ends the janitor's round and waits up to `pause` for the next. Says whether somebody asked for it, or `None`
    /// if it is time to stop.
    pub fn next(&self, pause: Duration) -> Option<bool> {
        let mut state = self.state.lock();
        state.finished = state.begun;
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, |state| !state.requested && !state.stopped, pause);
        state.begun += 1;
        (!state.stopped).then(|| std::mem::take(&mut state.requested))
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_all();
    }

    pub fn stopped_on_drop(&self) -> impl Drop {
        struct Guard<'a>(&'a Rounds);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.stop();
            }
        }
        Guard(self)
    }
}
