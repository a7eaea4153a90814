//! Where a partition's logs are: `<tenant>/<namespace>/<partition's short name>/<incarnation>/<kind>`.

use std::sync::Arc;

use geminga_api::names::{Domain, TopicName};
use geminga_core::Error;
use geminga_stores::{Log, Priority};

use super::volatile::Volatile;
use crate::account::Usage;
use crate::region::{Region, storage_error};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub name: TopicName,
    pub incarnation: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogKind {
    State,
    Delays,
    Compacted,
    Entries,
}

#[derive(Clone)]
pub struct PartitionLogs {
    pub entries: Arc<dyn Log>,
    pub state: Arc<dyn Log>,
    pub delays: Arc<dyn Log>,
    pub compacted: Arc<dyn Log>,
}

impl LogKind {
    /// In the order of erasure. Entries go last, since they are how an unfinished erasure is found.
    const ALL: [Self; 4] = [Self::State, Self::Delays, Self::Compacted, Self::Entries];

    fn as_str(self) -> &'static str {
        match self {
            Self::State => "state",
            Self::Delays => "delays",
            Self::Compacted => "compacted",
            Self::Entries => "entries",
        }
    }
}

impl Place {
    pub fn of_log(log: &str) -> Option<(Self, LogKind)> {
        let (rest, kind) = log.rsplit_once('/')?;
        let (name, incarnation) = rest.rsplit_once('/')?;
        let place = Self { name: name.parse().ok()?, incarnation: incarnation.parse().ok()? };
        Some((place, LogKind::ALL.into_iter().find(|known| known.as_str() == kind)?))
    }

    pub async fn open(&self, region: &Region) -> Result<PartitionLogs, Error> {
        let open = async |kind, priority| match self.name.domain() {
            Domain::Persistent => region.store.logs.open(&self.log(kind), priority).await.map_err(storage_error),
            Domain::NonPersistent => Ok(Arc::new(Volatile::default()) as Arc<dyn Log>),
        };
        Ok(PartitionLogs {
            entries: open(LogKind::Entries, Priority::Bulk).await?,
            state: open(LogKind::State, Priority::Essential).await?,
            delays: open(LogKind::Delays, Priority::Essential).await?,
            compacted: open(LogKind::Compacted, Priority::Bulk).await?,
        })
    }

    pub async fn open_compacted(&self, region: &Region) -> Result<Arc<dyn Log>, Error> {
        region.store.logs.open(&self.log(LogKind::Compacted), Priority::Bulk).await.map_err(storage_error)
    }

    /// Only for an incarnation that the catalog has already given up.
    pub async fn erase(&self, region: &Region) -> Result<(), Error> {
        if self.name.domain() == Domain::Persistent {
            for kind in LogKind::ALL {
                region.store.logs.delete(&self.log(kind)).await.map_err(storage_error)?;
            }
        }
        region.accounts.of(self.name.tenant()).report(self, Usage::default());
        region.links.release(self, |_| true);
        Ok(())
    }

    fn log(&self, kind: LogKind) -> String {
        format!("{}/{}/{}/{}", self.name.namespace(), self.name.local(), self.incarnation, kind.as_str())
    }
}
