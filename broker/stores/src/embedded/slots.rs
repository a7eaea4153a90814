//! The logs that are in memory: those with a handle, a queued write, or changes since the last checkpoint.
//!
//! Invariant: a log with no slot is wholly described by the index. Locks are taken in the order: unsaved, the map
//! of slots, one slot.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::db::Db;
use super::format::Position;
use super::index;
use super::outline::{Edit, Outline, Point};
use crate::{Error, Extent};

type Map = Mutex<BTreeMap<Arc<str>, Weak<Slot>>>;

#[derive(Default)]
pub struct Slots(Arc<Map>);

pub struct Slot {
    pub name: Arc<str>,
    state: OnceLock<Mutex<State>>,
    map: Arc<Map>,
}

#[derive(Default)]
pub struct State {
    pub outline: Outline,
    /// Rises with each open and delete. A handle with an older one is fenced.
    pub epoch: u64,
    /// Jobs that the writer has not answered yet.
    pub queued: usize,
    /// Rises with each cut, after which an offset may name another record.
    pub cuts: u64,
    unsaved: bool,
}

impl Slots {
    /// May read the index.
    pub fn load(&self, name: &str, index: &Db) -> Result<Arc<Slot>, Error> {
        let slot = self.find_or_add(name);
        if slot.state.get().is_none() {
            // Nobody can change the log before the state is set, so whichever loader wins has read the truth.
            let outline = Outline::from_index(index.read(|txn| index::bounds(txn, name))?);
            slot.state.get_or_init(|| Mutex::new(State { outline, ..State::default() }));
        }
        Ok(slot)
    }

    fn find_or_add(&self, name: &str) -> Arc<Slot> {
        let mut map = self.0.lock();
        map.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::new(Slot { name: name.into(), state: OnceLock::new(), map: self.0.clone() });
            map.insert(slot.name.clone(), Arc::downgrade(&slot));
            slot
        })
    }

    /// The logs in memory under `prefix` from the name `from` on, until `limit` of them hold a record.
    pub fn extents(&self, prefix: &str, from: &str, mut limit: usize) -> BTreeMap<String, Extent> {
        let mut extents = BTreeMap::new();
        // Declared before the guard: dropping the last reference to a slot takes the map's lock.
        let mut seen = Vec::new();
        let map = self.0.lock();
        for (name, slot) in map.range::<str, _>((Bound::Included(from), Bound::Unbounded)) {
            if limit == 0 || !name.starts_with(prefix) {
                break;
            }
            let Some(slot) = slot.upgrade() else { continue };
            if let Some(state) = slot.state.get() {
                let extent = state.lock().outline.bounds.extent();
                limit -= usize::from(extent.start < extent.end);
                extents.insert(name.to_string(), extent);
            }
            seen.push(slot);
        }
        extents
    }
}

impl Slot {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.get().expect("a slot is loaded before it is handed out").lock()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut map = self.map.lock();
        // The log may have been given a new slot since the last reference went.
        if map.get(&self.name).is_some_and(|slot| slot.strong_count() == 0) {
            map.remove(&self.name);
        }
    }
}

/// What the next checkpoint must save. Every change to an outline's bounds is made under its lock, so a checkpoint
/// sees all logs as of one journal position.
pub struct Unsaved {
    pub position: Position,
    slots: Vec<Arc<Slot>>,
    frames: usize,
    /// Appended, which a start must replay, or dropped, which a checkpoint would free.
    bytes: u64,
}

/// The memory that calls for a checkpoint, counted in chunks.
const DUE_WEIGHT: usize = 100_000;
const SLOT_WEIGHT: usize = 6;

impl Unsaved {
    pub fn new(position: Position) -> Self {
        Self { position, slots: Vec::new(), frames: 0, bytes: 0 }
    }

    pub fn apply(&mut self, slot: &Arc<Slot>, state: &mut State, edit: Edit) {
        match edit {
            Edit::Append { chunk, .. } => self.bytes += u64::from(chunk.length),
            Edit::Cut(end) => {
                self.bytes += state.outline.bounds.extent().bytes.min(state.outline.bounds.end.bytes - end.bytes);
                state.cuts += 1;
            }
        }
        self.frames += 1;
        state.outline.apply(edit);
        self.add(slot, state);
    }

    pub fn trim(&mut self, slot: &Arc<Slot>, state: &mut State, start: Point) {
        self.bytes += start.bytes.saturating_sub(state.outline.bounds.start.bytes);
        state.outline.trim(start);
        self.add(slot, state);
    }

    pub fn add(&mut self, slot: &Arc<Slot>, state: &mut State) {
        if !std::mem::replace(&mut state.unsaved, true) {
            self.slots.push(slot.clone());
        }
    }

    pub fn take(&mut self) -> Vec<Arc<Slot>> {
        (self.frames, self.bytes) = (0, 0);
        self.slots.iter().for_each(|slot| slot.lock().unsaved = false);
        std::mem::take(&mut self.slots)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn is_due(&self, segment_bytes: u64) -> bool {
        self.weight() >= DUE_WEIGHT || self.bytes >= 2 * segment_bytes
    }

    /// Writes wait from here on, so that memory stays bounded when checkpoints fall behind.
    pub fn is_overdue(&self) -> bool {
        self.weight() >= 2 * DUE_WEIGHT
    }

    fn weight(&self) -> usize {
        self.frames + self.slots.len() * SLOT_WEIGHT
    }
}
