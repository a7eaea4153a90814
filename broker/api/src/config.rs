//! The file that `geminga broker --config` reads, and that the operator writes.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::policies::Policies;

pub const DEFAULT_PORT: u16 = 6650;
pub const DEFAULT_HTTP_PORT: u16 = 8080;
pub const DEFAULT_PEER_PORT: u16 = 6652;
pub const DEFAULT_CONTROL_PORT: u16 = 6653;

/// The default is Pulsar's standalone. Port 0 takes any free port.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct BrokerConfig {
    /// What Pulsar calls the cluster name.
    pub region: String,
    /// The address that every port is opened on.
    pub bind: IpAddr,
    pub listeners: Vec<Listener>,
    /// Set, an operator declares the tenants. Unset, the broker starts with `public/default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<PeerListener>,
    pub max_message_bytes: u32,
    /// A connection that is silent this long is pinged, and closed if it stays silent as long again.
    pub keep_alive_seconds: u32,
    /// For whatever a topic and its namespace leave unset.
    pub policies: Policies,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self {
            region: "standalone".to_owned(),
            bind: Ipv4Addr::LOCALHOST.into(),
            listeners: vec![Listener::default()],
            control: None,
            peer: None,
            max_message_bytes: 5 << 20,
            keep_alive_seconds: 30,
            policies: Policies::default(),
        }
    }
}

/// A pair of ports for clients: Pulsar's binary protocol, and HTTP.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Listener {
    pub name: String,
    pub port: u16,
    pub http_port: u16,
    /// Where lookups send clients. Unset, they stay on whatever address they dialled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advertised: Option<Advertised>,
}

impl Default for Listener {
    fn default() -> Self {
        Self { name: "default".to_owned(), port: DEFAULT_PORT, http_port: DEFAULT_HTTP_PORT, advertised: None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Advertised {
    pub host: String,
    pub port: u16,
    pub http_port: u16,
}

/// The port for the operator and for probes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Control {
    pub port: u16,
    /// Holds the bearer token that the operator must present.
    pub token_file: PathBuf,
}

/// The port for other regions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PeerListener {
    pub port: u16,
    /// Holds the region's ECDSA P-256 private key, as PKCS#8 PEM.
    pub key_file: PathBuf,
}
