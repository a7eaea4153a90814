//! The Secrets among the manifests, for `geminga up`, which has no API server to read them from.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// By Kubernetes namespace and name. As with `kubectl apply`, the last of one name wins.
#[derive(Debug, Clone, Default)]
pub struct Secrets(BTreeMap<(String, String), SecretData>);

impl Secrets {
    pub(super) fn add(&mut self, document: &Value) {
        if document["apiVersion"] == "v1"
            && document["kind"] == "Secret"
            && let Some(name) = document["metadata"]["name"].as_str()
        {
            let namespace = document["metadata"]["namespace"].as_str().unwrap_or("default");
            self.0.insert((namespace.to_owned(), name.to_owned()), SecretData::of(document));
        }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&SecretData> {
        self.0.get(&(namespace.to_owned(), name.to_owned()))
    }
}

/// A Secret's keys, with their values as text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretData(pub BTreeMap<String, String>);

impl SecretData {
    /// A value that is not Base64 comes out empty, for whoever reads it to refuse.
    pub fn of(secret: &Value) -> Self {
        let entries = |field: &str| {
            let entries = secret[field].as_object().into_iter().flatten();
            entries.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default()))
        };
        let decoded = entries("data").map(|(key, encoded)| {
            let bytes = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).unwrap_or_default();
            (key, String::from_utf8_lossy(&bytes).into_owned())
        });
        Self(decoded.chain(entries("stringData").map(|(key, text)| (key, text.to_owned()))).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// What a Secret's `data` holds.
    pub fn encoded(&self) -> Value {
        self.0.iter().map(|(key, text)| (key.clone(), BASE64_STANDARD.encode(text))).collect()
    }
}

/// Only the keys, so that no value reaches a log.
impl fmt::Debug for SecretData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
