//! Certificates changing under `up`.

use std::fs;

use geminga_testkit::{eventually, within};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::access::{OWNER, PLACED, REGION_SPEC, client, produce, shop, tls_url, token};
use crate::command::{Ended, finish, geminga};
use crate::site::Site;

fn bundle(site: &Site) -> String {
    fs::read_to_string(site.path("data/ca.crt")).unwrap()
}

async fn produce_trusting(site: &Site, token: &str, authorities: &str) -> Ended {
    site.write("trusted", authorities);
    let ca = format!("--ca={}", site.path("trusted").display());
    geminga(&["produce", PLACED, "x", &tls_url(site), &ca, "--token", token]).await
}

#[tokio::test]
async fn the_ca_outlives_a_restart_and_is_replaced_on_demand_with_no_client_refused() {
    let mut site = shop().await;
    let (old, token) = (bundle(&site), token(&site, OWNER).await);
    site.stop(Signal::INT).await;
    site.start().await;
    assert_eq!(bundle(&site), old);

    let mut session = client(&site, &token, &["consume", PLACED]).spawn().unwrap();
    let mut lines = BufReader::new(session.stdout.take().unwrap()).lines();
    site.edit(
        "1-platform.yaml",
        REGION_SPEC,
        &format!("{REGION_SPEC}  certificateAuthority: {{generation: 2, overlap: 4s}}\n"),
    );
    eventually("the old CA to be dropped", async || {
        produce(&site, &token).await.success();
        within("the first connection to carry it", lines.next_line()).await.unwrap().unwrap();
        !bundle(&site).contains(&old)
    })
    .await;
    produce(&site, &token).await.success();
    produce_trusting(&site, &token, &old).await.failure(&["cannot be verified"]);
    assert_eq!(site.item("BrokerCluster", "main").await["status"]["caBundle"], bundle(&site));
}

/// A Secret with a certificate from a new CA, and that CA.
fn secret(name: &str) -> (serde_json::Value, String) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let (ca, key) =
        (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    let files = json!({"tls.crt": certificate.pem(), "tls.key": key.serialize_pem(), "ca.crt": ca.pem()});
    let metadata = json!({"name": "mq", "namespace": "messaging"});
    (json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}), ca.pem())
}

#[tokio::test]
async fn a_named_secret_comes_from_the_same_files_and_a_broken_one_changes_nothing() {
    let mut site = Site::of("tls-app");
    let listeners = "  listeners: [{name: apps, tls: {secretRef: {name: mq}}}]\n";
    site.edit("1-platform.yaml", REGION_SPEC, &format!("{REGION_SPEC}{listeners}"));
    finish(site.command(), Vec::new()).await.failure(&["the Secret mq does not exist"]);

    let (mut first, first_ca) = secret("first");
    site.write("secret.json", first.to_string());
    site.start().await;
    let token = token(&site, OWNER).await;
    produce_trusting(&site, &token, &first_ca).await.success();

    first["stringData"]["tls.key"] = "hunter2".into();
    site.write("secret.json", first.to_string());
    site.printed("SecretUnusable").await;
    assert!(!site.output().contains("hunter2"));
    produce(&site, &token).await.success();

    let (second, second_ca) = secret("second");
    site.write("secret.json", second.to_string());
    eventually("the new certificate", async || produce_trusting(&site, &token, &second_ca).await.code == Some(0)).await;
    assert!(bundle(&site).contains(&second_ca) && !bundle(&site).contains(&first_ca));
}
