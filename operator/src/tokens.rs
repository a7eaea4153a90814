//! Client tokens that a region's own keys sign.

use geminga_api::access::PublicKey;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;

use crate::credentials::{CredentialError, RegionKey};

/// What a token must have as `aud`.
pub fn audience(federation: &str) -> String {
    format!("geminga:{federation}")
}

/// What Kubernetes puts in `sub`.
pub fn service_account_subject(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

/// The Secret that holds a BrokerCluster's role key, and the key's name in it.
pub fn role_key_secret(cluster: &str) -> (String, &'static str) {
    (format!("{cluster}-roles"), crate::workload::KEY_FILE)
}

pub fn verifier(key: &RegionKey) -> PublicKey {
    PublicKey::Pem(key.public_pem().to_owned())
}

pub fn sign(key: &RegionKey, subject: &str, federation: &str, expires: Timestamp) -> Result<String, CredentialError> {
    let claims = json!({"sub": subject, "aud": audience(federation), "exp": expires.as_second()});
    EncodingKey::from_ec_pem(key.private_pem().as_bytes())
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key))
        .map_err(|_| CredentialError::Key)
}
