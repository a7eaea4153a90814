//! What each tenant uses of its quota.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use geminga_api::names::TopicName;
use geminga_api::spec::Quota;
use geminga_core::{Error, Kind, Millis};
use geminga_stores::Logs;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

use crate::partition::{LogKind, Place};
use crate::region::storage_error;

/// Bytes of one tenant's sends that may wait in memory for its rate limit.
const HELD_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Accounts(Mutex<HashMap<String, Arc<Account>>>);

pub struct Account {
    tenant: String,
    books: Mutex<Books>,
    pub held_bytes: Arc<Semaphore>,
    /// Held while space is being reclaimed; it has when that last ended.
    pub reclaimed: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
pub struct Books {
    quota: Quota,
    /// While a lower storage quota waits out its delay, the earlier one.
    pub held_storage_bytes: Option<u64>,
    connections: u64,
    bytes: u64,
    unshipped_bytes: u64,
    /// Partitions that hold something.
    partitions: HashMap<Place, Usage>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    /// Of those, how many are kept only because a peer lacks them.
    pub unshipped_bytes: u64,
    /// It may hold messages that nobody awaits and no retention protects.
    pub has_spare: bool,
    /// When something in it next expires.
    pub due: Millis,
}

/// One connection's place in a tenant's quota, given back when dropped.
pub struct Seat(Arc<Account>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.books().connections -= 1;
    }
}

impl Accounts {
    pub async fn open(logs: &dyn Logs) -> Result<Self, Error> {
        let (accounts, mut after) = (Self::default(), None);
        loop {
            let mut page = logs.list("", after.as_deref(), 1000).await.map_err(storage_error)?;
            for (name, extent) in &page {
                if let Some((place, LogKind::Entries | LogKind::Compacted)) = Place::of_log(name) {
                    let account = accounts.of(place.name.tenant());
                    let known = account.books().partitions.get(&place).map_or(0, |usage| usage.bytes);
                    account.report(&place, Usage { bytes: known + extent.bytes, has_spare: true, ..Usage::default() });
                }
            }
            let Some((last, _)) = page.pop() else { return Ok(accounts) };
            after = Some(last);
        }
    }

    pub fn of(&self, tenant: &str) -> Arc<Account> {
        let fresh = || Account {
            tenant: tenant.to_owned(),
            books: Mutex::default(),
            held_bytes: Arc::new(Semaphore::new(HELD_BYTES)),
            reclaimed: tokio::sync::Mutex::default(),
        };
        self.0.lock().entry(tenant.to_owned()).or_insert_with(|| Arc::new(fresh())).clone()
    }

    pub fn all(&self) -> Vec<Arc<Account>> {
        self.0.lock().values().cloned().collect()
    }
}

impl Account {
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock()
    }

    pub fn set_quota(&self, quota: Quota) {
        self.books().quota = quota;
    }

    /// Stored bytes, and connections.
    pub fn totals(&self) -> (u64, u64) {
        let books = self.books();
        (books.bytes, books.connections)
    }

    pub fn take_seat(self: &Arc<Self>) -> Result<Seat, Error> {
        let mut books = self.books();
        self.check_connections(&books)?;
        books.connections += 1;
        Ok(Seat(self.clone()))
    }

    /// Whether the tenant may have this many partitions.
    pub fn check_partitions(&self, wanted: u64) -> Result<(), Error> {
        let Some(quota) = self.books().quota.partitions.filter(|quota| wanted > *quota) else { return Ok(()) };
        Err(Kind::NotAllowed.because(format!(
            "tenant {} may have {quota} partitions and no more; delete some topics, or raise \
             quotaPerRegion.partitions",
            self.tenant
        )))
    }

    /// Why the tenant can have no new topic, or no new connection.
    pub fn exhausted(&self, partitions: u64) -> Option<Error> {
        self.check_partitions(partitions + 1).and_then(|()| self.check_connections(&self.books())).err()
    }

    fn check_connections(&self, books: &Books) -> Result<(), Error> {
        let Some(quota) = books.quota.connections.filter(|quota| books.connections >= *quota) else { return Ok(()) };
        Err(Kind::TooMany.because(format!(
            "tenant {} has used its quota of {quota} connections; share clients, or raise quotaPerRegion.connections",
            self.tenant
        )))
    }

    pub fn report(&self, place: &Place, usage: Usage) {
        let mut books = self.books();
        let old = match books.partitions.get_mut(place) {
            _ if usage.bytes == 0 => books.partitions.remove(place),
            Some(known) => Some(std::mem::replace(known, usage)),
            None => books.partitions.insert(place.clone(), usage),
        };
        let old = old.unwrap_or_default();
        books.bytes = books.bytes - old.bytes + usage.bytes;
        books.unshipped_bytes = books.unshipped_bytes - old.unshipped_bytes + usage.unshipped_bytes;
    }

    /// Has the sweeper look again at partitions whose policies changed.
    pub fn revisit(&self, affected: impl Fn(&TopicName) -> bool) {
        let mut books = self.books();
        books.partitions.iter_mut().filter(|(place, _)| affected(&place.name)).for_each(|(_, usage)| usage.due = 0);
    }

    pub fn revisit_these(&self, names: &[TopicName], incarnation: u32) {
        let mut books = self.books();
        for name in names {
            if let Some(usage) = books.partitions.get_mut(&Place { name: name.clone(), incarnation }) {
                usage.due = 0;
            }
        }
    }

    pub fn bytes_in(&self, place: &Place) -> u64 {
        self.books().partitions.get(place).map_or(0, |usage| usage.bytes)
    }

    pub fn places(&self, wanted: impl Fn(&Usage) -> bool) -> Vec<Place> {
        self.books().partitions.iter().filter(|(_, usage)| wanted(usage)).map(|(place, _)| place.clone()).collect()
    }

    /// Why producers are refused, if they are.
    pub fn blocked(&self) -> Option<Error> {
        let books = self.books();
        let quota = books.quota.storage_bytes.filter(|_| books.room() == 0)?;
        if books.unshipped_bytes > quota {
            return Some(Kind::QuotaReject.because(format!(
                "tenant {} holds twice its storage quota of {quota} bytes, mostly for another region; mend the link, \
                 take that region out of its namespaces, or raise quotaPerRegion.storage",
                self.tenant
            )));
        }
        Some(Kind::QuotaReject.because(format!(
            "tenant {} has used its storage quota of {quota} bytes; consume its backlog, shorten its retention, \
             or raise quotaPerRegion.storage",
            self.tenant
        )))
    }
}

impl Books {
    /// How many more bytes may be stored. A dead link must not stop producers, so up to one more quota's worth of
    /// what waits only for a peer is left out.
    pub fn room(&self) -> u64 {
        let room = |quota: u64| quota.saturating_sub(self.bytes - self.unshipped_bytes.min(quota).min(self.bytes));
        self.quota.storage_bytes.map_or(u64::MAX, room)
    }

    /// Time to drop what nobody awaits.
    pub fn is_short(&self) -> bool {
        self.held_storage_bytes.or(self.quota.storage_bytes).is_some_and(|quota| self.bytes >= quota / 5 * 4)
    }
}
