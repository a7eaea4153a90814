//! One pass over a BrokerCluster's Kubernetes objects, in the order in which they need each other.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use geminga_crds::ListenerStatus;
use serde_json::Value;

use super::children::{Children, Kind};
use crate::credentials::{CredentialError, RegionKey, Token};
use crate::plan::Problem;
use crate::workload::{Exposed, KEY_FILE, TOKEN_FILE, Workload, control_address};

/// What the passes so far have learnt. One that fails halfway leaves the rest as it was.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Found {
    pub problem: Option<Problem>,
    pub public_key: Option<String>,
    pub listeners: Vec<ListenerStatus>,
    /// Unset while the region is stopped.
    pub access: Option<Access>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Access {
    pub address: String,
    pub token: Token,
}

/// `Ok` holds what Kubernetes is still working on, which a watch will report. `Err` is worth trying again.
pub(super) async fn roll_out(
    workload: Workload<'_>,
    children: &mut Children,
    found: &mut Found,
) -> Result<Option<Problem>, Problem> {
    let new_key = || Ok(workload.key_secret(&RegionKey::generate()?));
    let key = credential(children, &workload.child("key"), KEY_FILE, new_key, RegionKey::from_pem).await?;
    found.public_key = Some(key.public_pem().to_owned());
    let new_token = || Ok(workload.token_secret(&Token::generate()));
    let token = credential(children, &workload.child("token"), TOKEN_FILE, new_token, Token::parse).await?;

    let control = children.apply(Kind::Service, workload, workload.control_service()).await?;
    let running = workload.cluster.spec.brokers.replicas > 0;
    found.access =
        control_address(&control).filter(|_| running).map(|address| Access { address, token: token.clone() });

    let peer = children.apply(Kind::Service, workload, workload.peer_service()).await?;
    let mut listeners = Vec::new();
    for listener in &workload.cluster.spec.listeners {
        let service = children.apply(Kind::Service, workload, workload.listener_service(listener)).await?;
        listeners.push(Exposed { listener, service });
    }
    found.listeners = listeners.iter().map(|exposed| workload.listener_status(exposed)).collect();
    let services: Vec<_> = listeners.iter().map(|exposed| &exposed.service).chain([&control, &peer]).collect();
    children.prune_services(&services).await?;

    // A claim that cannot change is still one to run on, so its problem waits until the rest is done.
    let claim = match children.get(Kind::Claim, &workload.child("data")).await? {
        None => Ok(children.apply(Kind::Claim, workload, workload.volume_claim()).await?),
        Some(claim) => match workload.claim_mismatch(&claim) {
            Some(mismatch) if workload.made(&claim) => Err(mismatch),
            _ if workload.made(&claim) => children.apply(Kind::Claim, workload, workload.volume_claim()).await,
            _ => return Err(children.taken(Kind::Claim, &workload.child("data"))),
        },
    };

    let config = workload.config(&listeners, &control);
    children.apply(Kind::ConfigMap, workload, workload.config_map(&config)).await?;
    let set = workload.stateful_set(&config, key.public_pem(), &token);
    let set = children.apply(Kind::StatefulSet, workload, set).await?;
    let pod = children.get(Kind::Pod, &workload.pod_name()).await?;

    let claim = claim?;
    Ok(workload
        .pod_progress(&set, pod.as_ref())
        .or_else(|| workload.claim_progress(&claim))
        .or_else(|| services.iter().find_map(|service| workload.service_progress(service))))
}

/// Creates the Secret if it is missing, and never overwrites one: peers have pinned the key that it holds.
async fn credential<T>(
    children: &Children,
    name: &str,
    file: &str,
    new_secret: impl FnOnce() -> Result<Value, CredentialError>,
    parse: fn(&str) -> Result<T, CredentialError>,
) -> Result<T, Problem> {
    let unusable = |cause: String| Problem::stalled("SecretUnusable", format!("{file} in the Secret {name}: {cause}"));
    let secret = match children.get(Kind::Secret, name).await? {
        Some(secret) => secret,
        None => children.create(Kind::Secret, new_secret().map_err(|error| unusable(error.to_string()))?).await?,
    };
    let encoded = secret["data"][file].as_str().ok_or_else(|| unusable("it is missing; add it".to_owned()))?;
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    parse(&String::from_utf8_lossy(&bytes)).map_err(|error| unusable(error.to_string()))
}
