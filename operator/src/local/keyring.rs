//! One region's role key, CA and certificates under `geminga up`, kept as files where the operator keeps Secrets.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use geminga_api::access::{PublicKey, RegionTrust};
use geminga_api::config::Tls;
use geminga_crds::BrokerCluster;
use geminga_crds::manifests::{SecretData, Secrets};
use jiff::Timestamp;

use super::Error;
use super::folder::{at, make_folder, region_key, replace};
use crate::certificates::{self, Authority, CertificateError, Named};
use crate::plan::Problem;
use crate::tokens;

pub(super) const ROLE_KEY: &str = "role-key.pem";
/// All of the CA's state in one file, so that it changes at once.
const AUTHORITY: &str = "authority";
/// A copy of the CA that signs now, for making client certificates.
const SIGNER: &str = "ca.pem";
const LISTENERS: &str = "listeners";

pub(super) struct Keyring {
    root: PathBuf,
    role_key: PublicKey,
    authority: Authority,
    issued: SecretData,
    /// The CAs of the Secrets that listeners name.
    named_authorities: Vec<String>,
}

impl Keyring {
    /// Makes the role key and the CA unless `root` has them.
    pub(super) fn open(root: &Path, cluster: &BrokerCluster) -> Result<Self, Error> {
        make_folder(&root.join(LISTENERS))?;
        let path = root.join(AUTHORITY);
        let authority = match path.try_exists().map_err(at(&path))? {
            false => Authority::new(cluster, Timestamp::now()),
            true => match serde_json::from_slice(&fs::read(&path).map_err(at(&path))?) {
                Ok(entries) => Authority::from_secret(&SecretData(entries)),
                Err(_) => Err(CertificateError::Garbled("it")),
            },
        };
        let keyring = Self {
            root: root.to_owned(),
            role_key: tokens::verifier(&region_key(&root.join(ROLE_KEY))?),
            authority: authority.map_err(|cause| Error::Authority { path, cause })?,
            issued: SecretData::default(),
            named_authorities: Vec::new(),
        };
        keyring.store(&keyring.authority)?;
        Ok(keyring)
    }

    /// Brings the files up to date. `published` is what `ca.crt` holds. A listener whose Secret is wrong keeps the
    /// file that it has.
    pub(super) fn refresh(
        &mut self,
        cluster: &BrokerCluster,
        secrets: &Secrets,
        published: &str,
    ) -> Result<(), Problem> {
        let unwritten = |error: Error| Problem::reconciling("CannotWrite", error.to_string());
        self.renew(cluster, published).map_err(unwritten)?;
        let mut named_authorities = Vec::new();
        for (listener, name) in certificates::named_listeners(cluster) {
            let named =
                Named::read(name, secrets.get(cluster.metadata.namespace.as_deref().unwrap_or_default(), name))?;
            update(&files(&self.root, &listener.name).certificate_file, &named.pem).map_err(unwritten)?;
            named_authorities.push(named.authorities);
        }
        self.named_authorities = named_authorities;
        Ok(())
    }

    fn renew(&mut self, cluster: &BrokerCluster, published: &str) -> Result<(), Error> {
        let now = Timestamp::now();
        let unusable = |cause| Error::Authority { path: self.root.join(AUTHORITY), cause };
        let is_published = published.contains(&self.authority.bundle());
        let authority = self.authority.advance(cluster, is_published, &self.issued, now).map_err(unusable)?;
        if authority != self.authority {
            self.store(&authority)?;
            self.authority = authority;
        }
        let wanted = certificates::issued_listeners(cluster).map(|it| (certificates::file_name(&it.name), Vec::new()));
        let issued = self.authority.renew(&self.issued, &wanted.collect(), now).map_err(unusable)?;
        issued.0.iter().try_for_each(|(file, pem)| update(&self.root.join(LISTENERS).join(file), pem))?;
        self.issued = issued;
        Ok(())
    }

    fn store(&self, authority: &Authority) -> Result<(), Error> {
        update(&self.root.join(AUTHORITY), &serde_json::json!(authority.to_secret().0).to_string())?;
        update(&self.root.join(SIGNER), &authority.signer_pem())
    }

    pub(super) fn vouches(&self, account_key: &PublicKey) -> RegionTrust {
        RegionTrust {
            service_account_keys: vec![account_key.clone()],
            role_keys: vec![self.role_key.clone()],
            client_authorities: self.authority.bundle(),
        }
    }

    /// What clients verify the listeners by.
    pub(super) fn bundle(&self) -> String {
        let own = self.authority.bundle();
        certificates::merge([&own].into_iter().chain(&self.named_authorities).map(String::as_str))
    }

    pub(super) fn rotation(&self, cluster: &BrokerCluster) -> Option<String> {
        self.authority.rotation(cluster)
    }
}

pub(super) fn files(root: &Path, listener: &str) -> Tls {
    let file = root.join(LISTENERS).join(certificates::file_name(listener));
    Tls { certificate_file: file.clone(), key_file: file }
}

fn update(path: &Path, text: &str) -> Result<(), Error> {
    match fs::read_to_string(path) {
        Ok(old) if old == text => Ok(()),
        _ => replace(path, text, File::sync_all),
    }
}
