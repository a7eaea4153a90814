//! All that the directory says about one partition, resolved.

use std::collections::BTreeSet;

use geminga_api::names::{Domain, TopicName};
use geminga_api::policies::Policies;
use geminga_api::spec::ReplicationMode;
use geminga_core::{Error, Kind};

use super::records::TopicRecord;
use crate::region::Region;

#[derive(Debug, Clone)]
pub struct Settings {
    pub record: TopicRecord,
    /// The topic's, else the namespace's, else the broker's.
    pub policies: Policies,
    /// Why this region takes no producers for it, if it takes none.
    pub detached: Option<Error>,
    /// The other regions that get its entries.
    pub peers: BTreeSet<String>,
}

impl Region {
    pub async fn settings(&self, name: &TopicName) -> Result<Settings, Error> {
        let record = self.directory.topic(name).await?;
        let (tenant, namespace) = (self.directory.tenant(name.tenant())?, self.directory.namespace(name.namespace())?);
        let replication = namespace.spec.replication.as_ref();
        let is_listed = |region: &String| {
            (tenant.spec.regions.is_empty() || tenant.spec.regions.contains(region))
                && replication.is_none_or(|replication| replication.regions.contains(region))
        };
        let here = &self.config.region;
        let detached = (!is_listed(here)).then(|| {
            Kind::NotAllowed.because(format!(
                "region {here} is not among the regions of {}; publish in one of them, or add this one",
                name.namespace()
            ))
        });
        let replicated = replication.filter(|replication| {
            replication.mode == ReplicationMode::ActiveActive && is_listed(here) && name.domain() == Domain::Persistent
        });
        let regions = replicated.into_iter().flat_map(|replication| &replication.regions);
        Ok(Settings {
            policies: record.policies.or(&namespace.spec.policies).or(&self.config.policies),
            peers: regions.filter(|region| *region != here && is_listed(region)).cloned().collect(),
            detached,
            record,
        })
    }
}
