//! Lookups, clusters and brokers, and REST beside a Federation and manifests.

use geminga_api::config::Advertised;
use geminga_api::control::{Change, Outcome};
use geminga_api::spec::{FederationSpec, Peer, TopicSpec};
use geminga_testkit::BrokerProcess;
use serde_json::json;

use crate::fixture::*;
use crate::requests::exchange;

const LOOKUP: &str = "/lookup/v2/topic/persistent/public/default/t";

#[tokio::test]
async fn a_lookup_keeps_a_client_on_the_host_that_it_dialled() {
    let (broker, admin) = standalone().await;
    let found = admin.get(LOOKUP).await.ok();
    assert_eq!(
        (&found["brokerUrl"], &found["brokerUrlTls"]),
        (&json!(format!("pulsar://{}", broker.address)), &json!(""))
    );
    let request = format!("GET {LOOKUP} HTTP/1.1\r\nhost: mq.test:80\r\nconnection: close\r\n\r\n");
    let reply = exchange(broker.http_address, &request).await;
    assert!(reply.contains(&format!("\"pulsar://mq.test:{}\"", broker.address.port())), "{reply}");
    refused(admin.get("/lookup/v2/topic/persistent/public/none/t").await, 404, "Namespace");
    refused(admin.get(&format!("{LOOKUP}?listenerName=other")).await, 412, "listener");
}

#[tokio::test]
async fn an_advertised_address_is_what_every_call_gives() {
    let advertised = Advertised { host: "mq.test".to_owned(), port: 1, http_port: 2 };
    let broker = BrokerProcess::new(BINARY).with_config(|config| config.listeners[0].advertised = Some(advertised));
    let broker = broker.start().await;
    let admin = broker.admin();
    assert_eq!(admin.get(LOOKUP).await.ok()["brokerUrl"], "pulsar://mq.test:1");
    assert_eq!(admin.get("clusters/standalone").await.ok()["serviceUrl"], "http://mq.test:2");
    assert_eq!(admin.get("brokers/standalone").await.ok(), json!(["mq.test:2"]));
    refused(admin.get("brokers/elsewhere").await, 404, "does not exist");
    for (call, text) in [("health?topicVersion=V2", "ok"), ("ready", "ok"), ("version", env!("CARGO_PKG_VERSION"))] {
        assert_eq!(admin.get(&format!("brokers/{call}")).await.body, text);
    }
}

#[tokio::test]
async fn what_a_peer_lacks_is_erased_only_by_force() {
    let broker = BrokerProcess::new(BINARY).with_control().start().await;
    let peers = vec![Peer { name: "us".to_owned(), id: 2, address: None, public_keys: Vec::new() }];
    broker.control().declare(Change::Federation(FederationSpec { region_id: 1, peers })).await;
    let (admin, both) = (broker.admin(), json!(["standalone", "us"]));
    assert_eq!(admin.get("clusters").await.ok(), both);
    admin.put("tenants/public", json!({"allowedClusters": ["standalone"]})).await.ok();
    admin.put(NAMESPACE, NO_BODY).await.ok();
    refused(admin.post(&namespace("replication"), both.clone()).await, 403, "allowed clusters");
    admin.post("tenants/public", json!({"allowedClusters": both})).await.ok();
    admin.post(&namespace("replication"), both.clone()).await.ok();
    assert_eq!(admin.get(&namespace("replication")).await.ok(), both);

    let client = broker.client().await;
    let producer = client.producer("t").await;
    producer.send_all(["a", "b"]).await;
    producer.close().await.unwrap();
    let stats = admin.get(&topic("stats")).await.ok();
    assert_eq!(stats["replication"], json!({"us": {"replicationBacklog": 2, "connected": false}}));
    refused(admin.delete(TOPIC).await, 412, "another region lacks");
    refused(admin.delete(&topic("truncate")).await, 412, "another region lacks");
    admin.delete(&format!("{TOPIC}?force=true")).await.ok();
}

#[tokio::test]
async fn changing_what_a_manifest_owns_prompts_a_repair() {
    let broker = BrokerProcess::new(BINARY).with_control().start().await;
    let (admin, control, mut spec) = (broker.admin(), broker.control(), TopicSpec::default());
    spec.policies.message_ttl_seconds = Some(60);
    control.tenant("public", Default::default()).await;
    control.namespace("public/default", Default::default()).await;
    control.topic("t", spec.clone()).await;

    let revision = control.region().await.revision;
    admin.post(&topic("messageTTL?messageTTL=5"), NO_BODY).await.ok();
    assert_ne!(control.region().await.revision, revision);
    assert_eq!(control.topic("t", spec.clone()).await, Outcome::Repaired);
    assert_eq!(admin.get(&topic("messageTTL")).await.ok(), 60);

    let revision = control.region().await.revision;
    admin.delete(TOPIC).await.ok();
    assert_ne!(control.region().await.revision, revision);
    assert_eq!(control.topic("t", spec).await, Outcome::Created);
}
