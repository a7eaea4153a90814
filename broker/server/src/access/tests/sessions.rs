use geminga_api::control::{Change, Target};
use geminga_testkit::{Client, Error, ServerError, SubType, pb};

use super::{Signer, Site, TOPIC, owner};

async fn renewable(site: &Site, token: String) -> Client {
    let edit = |connect: &mut pb::CommandConnect| {
        (connect.auth_method_name, connect.auth_data) = (Some("token".into()), Some(token.into()));
        connect.feature_flags = Some(pb::FeatureFlags { supports_auth_refresh: Some(true), ..Default::default() });
    };
    Client::connect_with(site.address, edit).await.unwrap()
}

async fn answer_challenge(client: &Client, token: String) {
    let challenge = client.next_stray().await.unwrap().auth_challenge.unwrap().challenge.unwrap();
    assert_eq!(challenge.auth_data(), b"PulsarAuthRefresh");
    let response = Some(pb::AuthData { auth_method_name: Some("token".into()), auth_data: Some(token.into()) });
    let auth_response = Some(pb::CommandAuthResponse { response, ..Default::default() });
    client.send(pb::BaseCommand {
        r#type: pb::base_command::Type::AuthResponse as i32,
        auth_response,
        ..Default::default()
    });
}

#[tokio::test]
async fn a_session_ends_with_its_token_unless_that_is_renewed_for_the_same_subject() {
    let site = Site::start().await;
    let (renewed, swapped) =
        (renewable(&site, site.token("team-pay", 4)).await, renewable(&site, site.token("team-fraud", 50)).await);
    answer_challenge(&renewed, site.token("team-pay", 3600)).await;
    answer_challenge(&swapped, site.token("team-pay", 3600)).await;
    swapped.disconnected().await;

    let lapsing = Client::connect_with_token(site.address, &site.token("team-pay", 5)).await.unwrap();
    assert_eq!(lapsing.subscribe(TOPIC, "billing", SubType::Shared).await.closed().await, Error::Disconnected);
    renewed.producer(TOPIC).await.send("still here").await.unwrap();
}

#[tokio::test]
async fn removing_a_grant_closes_its_producers_and_consumers_and_no_others() {
    let site = Site::start().await;
    let (grantee, owners) = (site.client("team-fraud").await, site.client("team-pay").await.producer(TOPIC).await);
    let (producer, mut consumer) =
        (grantee.producer(TOPIC).await, grantee.subscribe(TOPIC, "fraud-1", SubType::Shared).await);
    let target = Target::Grant("pay/orders".parse().unwrap(), "fraud".into());
    site.control.declare(Change::Release { target, owner: owner("Grant", "team-pay") }).await;
    assert_eq!((producer.closed().await, consumer.closed().await), (Error::Closed, Error::Closed));
    assert_eq!(consumer.resubscribe().await.unwrap_err().code(), ServerError::AuthorizationError);
    owners.send("still here").await.unwrap();
}

#[tokio::test]
async fn dropping_a_key_ends_the_sessions_that_it_signed() {
    let site = Site::start().await;
    let client = site.client("team-pay").await;
    let mut trust = site.trust();
    trust.regions.get_mut("eu").unwrap().service_account_keys.push(Signer::new().public());
    site.control.declare(Change::Trust(trust.clone())).await;
    client.producer(TOPIC).await.send("still here").await.unwrap();
    trust.regions.get_mut("eu").unwrap().service_account_keys.remove(0);
    site.control.declare(Change::Trust(trust)).await;
    client.disconnected().await;
}
