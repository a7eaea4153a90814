//! A region's plain secrets: keys that prove it to its peers or sign tokens, and the token that lets the operator in.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};

const MIN_TOKEN_BYTES: usize = 16;

/// The messages never quote the secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CredentialError {
    #[error("a key could not be generated ({0}); check the system's source of randomness")]
    Generation(String),
    #[error(
        "it is not an ECDSA P-256 key in PKCS#8 PEM; make one with \
         `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`"
    )]
    Key,
    #[error("it is not a usable token; use {MIN_TOKEN_BYTES} or more printable ASCII characters with no space")]
    Token,
}

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct RegionKey {
    private_pem: String,
    public_pem: String,
}

impl RegionKey {
    pub fn generate() -> Result<Self, CredentialError> {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
            .map_err(|error| CredentialError::Generation(error.to_string()))?;
        Ok(Self { private_pem: pair.serialize_pem(), public_pem: pair.public_key_pem() })
    }

    pub fn from_pem(pem: &str) -> Result<Self, CredentialError> {
        let pair = KeyPair::from_pem(pem).map_err(|_| CredentialError::Key)?;
        if !pem.contains("-----BEGIN PRIVATE KEY-----") || !pair.is_compatible(&PKCS_ECDSA_P256_SHA256) {
            return Err(CredentialError::Key);
        }
        Ok(Self { private_pem: pem.to_owned(), public_pem: pair.public_key_pem() })
    }

    /// What the broker's `peer.keyFile` holds.
    pub fn private_pem(&self) -> &str {
        &self.private_pem
    }

    /// What a Federation's `publicKeys` holds.
    pub fn public_pem(&self) -> &str {
        &self.public_pem
    }
}

/// The control port's bearer token. Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(String);

impl Token {
    pub fn generate() -> Self {
        Self(BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
    }

    pub fn parse(text: &str) -> Result<Self, CredentialError> {
        let text = text.trim();
        let usable = text.len() >= MIN_TOKEN_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic());
        usable.then(|| Self(text.to_owned())).ok_or(CredentialError::Token)
    }

    /// What the broker's `control.tokenFile` holds.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_key_gives_back_the_same_public_key() {
        let key = RegionKey::generate().unwrap();
        assert!(key.public_pem().starts_with("-----BEGIN PUBLIC KEY-----"));
        assert_eq!(RegionKey::from_pem(key.private_pem()).unwrap().public_pem(), key.public_pem());
    }

    #[test]
    fn a_key_that_the_broker_could_not_use_is_refused() {
        let other_curve = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap().serialize_pem();
        for pem in ["", "not a key", &other_curve, RegionKey::generate().unwrap().public_pem()] {
            assert_eq!(RegionKey::from_pem(pem).err(), Some(CredentialError::Key));
        }
    }

    #[test]
    fn a_token_must_be_long_and_fit_in_a_header() {
        let token = Token::generate();
        assert!(token != Token::generate());
        assert!(Token::parse(&format!("{}\n", token.expose())) == Ok(token));
        for text in ["", "short", "sixteen or more, with spaces", "sixteen-or-more-with-é"] {
            assert_eq!(Token::parse(text).err(), Some(CredentialError::Token));
        }
    }
}
