use std::sync::Arc;

use geminga_api::access::{Issuer, IssuerKeys, PublicKey, RegionTrust};
use geminga_api::config::Login;
use geminga_api::control::{Change, Outcome, Refusal};
use geminga_testkit::{Admin, eventually};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::certificates::Authority;
use super::{Signer, Site, claims, grant, role};

fn issuer(name: &str, keys: IssuerKeys, audiences: &[&str], role_claim: &str) -> Issuer {
    let audiences = audiences.iter().map(|audience| audience.to_string()).collect();
    Issuer { name: name.into(), keys, audiences, role_claim: role_claim.into() }
}

fn hs256(secret: &[u8], claims: &Value) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret).unwrap()).unwrap()
}

#[tokio::test]
async fn a_region_speaks_only_for_the_tenants_that_list_it() {
    let (site, stranger) = (Site::start().await, Signer::new());
    let mut trust = site.trust();
    let keys = vec![stranger.public()];
    trust
        .regions
        .insert("us".into(), RegionTrust { service_account_keys: keys.clone(), role_keys: keys, ..Default::default() });
    site.control.declare(Change::Trust(trust)).await;
    for subject in ["system:serviceaccount:team-pay:app", "root"] {
        assert_eq!(site.status(&stranger.sign(&claims(subject, 60))).await, 403);
    }
}

#[tokio::test]
async fn a_role_belongs_to_its_issuer() {
    let (site, legacy) = (Site::start().await, Signer::new());
    let mut trust = site.trust();
    trust.issuers.push(issuer("legacy", IssuerKeys::Fixed(vec![legacy.public()]), &[], "sub"));
    site.control.declare(Change::Trust(trust)).await;
    site.control.declare(grant([role(Some("legacy"), "batch")])).await;
    let PublicKey::Pem(public) = legacy.public() else { unreachable!() };
    for (token, status) in [
        (legacy.sign(&json!({"sub": "batch"})), 200),
        (legacy.sign(&json!({"sub": "batch", "aud": "another service"})), 401),
        (legacy.sign(&json!({"sub": "root"})), 403),
        (legacy.sign(&json!({"sub": "system:serviceaccount:team-pay:app"})), 403),
        (site.roles.sign(&claims("batch", 60)), 403),
        (site.roles.sign(&json!({"sub": "root", "aud": super::AUDIENCE})), 401),
        (hs256(public.as_bytes(), &json!({"sub": "batch"})), 401),
    ] {
        assert_eq!(site.status(&token).await, status, "{token}");
    }
}

#[tokio::test]
async fn unusable_keys_are_refused_and_the_old_ones_stay() {
    let site = Site::start().await;
    let private = PublicKey::Pem(Signer::new().0.serialize_pem());
    let shared_secret = PublicKey::Jwk(json!({"kty": "oct", "k": "c2VjcmV0"}));
    let fixed = [PublicKey::Pem("text".into()), private, shared_secret].map(|key| IssuerKeys::Fixed(vec![key]));
    for keys in fixed.into_iter().chain([IssuerKeys::Oidc { url: "http://127.0.0.1:1".into(), authorities: None }]) {
        let trust =
            geminga_api::access::TrustSpec { issuers: vec![issuer("bad", keys, &["mq"], "sub")], ..Default::default() };
        let outcomes = site.control.apply(vec![Change::Trust(trust)]).await;
        assert!(matches!(outcomes[..], [Outcome::Refused { reason: Refusal::Invalid, .. }]), "{outcomes:?}");
    }
    assert_eq!(site.status(&site.token("team-pay", 60)).await, 200);
}

/// Serves discovery and whatever key set `keys` holds, over HTTPS. Returns its URL.
async fn provider(authority: &Authority, keys: Arc<Mutex<Value>>) -> String {
    let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), authority.acceptor());
    let url = format!("https://{}", listener.local_addr().unwrap());
    let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(acceptor.accept(stream).await.unwrap()), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let body = if head.starts_with("GET /keys ") { keys.lock().to_string() } else { discovery.to_string() };
            let reply = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.write_all(reply.as_bytes()).await.unwrap();
            _ = stream.shutdown().await;
        }
    });
    url
}

#[tokio::test]
async fn an_openid_providers_keys_are_discovered_and_followed() {
    let (site, authority, first, second) = (Site::start().await, Authority::new(), Signer::new(), Signer::new());
    let set = |signer: &Signer| json!({"keys": [Jwk::from_encoding_key(&signer.key(), Algorithm::ES256).unwrap()]});
    let keys = Arc::new(Mutex::new(set(&first)));
    let url = provider(&authority, keys.clone()).await;
    let mut trust = site.trust();
    let source = IssuerKeys::Oidc { url: url.clone(), authorities: Some(authority.pem()) };
    trust.issuers.push(issuer("corp", source, &["mq"], "team"));
    site.control.declare(Change::Trust(trust)).await;
    site.control.declare(grant([role(Some("corp"), "batch")])).await;

    let good = json!({"iss": url, "aud": "mq", "team": "batch", "sub": "x", "exp": claims("", 600)["exp"]});
    eventually("the first key", async || site.status(&first.sign(&good)).await == 200).await;
    for (claim, value) in
        [("iss", json!("https://example.com")), ("aud", json!("web")), ("team", json!(7)), ("exp", json!(null))]
    {
        let mut bad = good.clone();
        bad[claim] = value;
        assert_eq!(site.status(&first.sign(&bad)).await, 401, "{claim}");
    }
    *keys.lock() = set(&second);
    eventually("the second key", async || site.status(&second.sign(&good)).await == 200).await;
    assert_eq!(site.status(&first.sign(&good)).await, 401);
}

#[tokio::test]
async fn the_config_file_can_give_a_shared_secret_and_an_anonymous_role() {
    let site = Site::with(|config, folder| {
        let token_secret_file = Some(folder.path().join("secret"));
        std::fs::write(token_secret_file.as_ref().unwrap(), [7; 32]).unwrap();
        let (anonymous_role, administrator_roles) = (Some("anonymous".into()), ["admin".into()].into());
        config.login = Some(Login { token_secret_file, anonymous_role, administrator_roles, ..Default::default() });
    });
    let site = site.await;
    site.control.declare(grant([role(None, "anonymous")])).await;
    assert_eq!(Admin::new(site.http).get("persistent/pay/orders/created/partitions").await.status, 200);
    assert_eq!(Admin::new(site.http).get("tenants").await.status, 403);
    assert_eq!(site.admin(&hs256(&[7; 32], &json!({"sub": "admin"}))).get("tenants").await.status, 200);
    // A bad token is never taken for no token.
    assert_eq!(site.status(&hs256(&[8; 32], &json!({"sub": "admin"}))).await, 401);
}
