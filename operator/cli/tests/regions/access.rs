//! Who may connect to the peer port, and what a peer may touch.

use geminga_api::spec::TopicSpec;
use geminga_operator::credentials::RegionKey;
use geminga_testkit::{ServerError, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::{NAMESPACE, TOPIC, active_active, federate, numbered, replicated};

#[tokio::test]
async fn a_key_that_the_federation_does_not_list_is_refused_in_both_directions() {
    let [eu, us] = replicated().await;
    let other = RegionKey::generate().unwrap().public_pem().to_owned();
    eu.declare(|federation| federation.peers[0].public_keys = vec![other]).await;
    eu.await_down("us", "is not among the publicKeys of region us").await;
    us.await_down("eu", "region eu does not accept the key of us").await;

    tokio::join!(eu.publish(TOPIC, 0..3), us.publish(TOPIC, 0..3));
    assert_eq!(eu.read(TOPIC, 3).await, numbered("eu", 0..3));
    assert_eq!(us.read(TOPIC, 3).await, numbered("us", 0..3));

    eu.declare(|_| {}).await;
    assert_eq!(eu.read(TOPIC, 6).await[3..], numbered("us", 0..3));
    assert_eq!(us.read(TOPIC, 6).await[3..], numbered("eu", 0..3));
}

#[tokio::test]
async fn a_region_may_move_to_any_listed_key() {
    let [eu, mut us] = replicated().await;
    let next = RegionKey::generate().unwrap();
    eu.declare(|federation| federation.peers[0].public_keys.push(next.public_pem().to_owned())).await;
    us.broker.write_file("key.pem", next.private_pem());
    us.broker.restart().await;
    eu.declare(|federation| federation.peers[0].public_keys = vec![next.public_pem().to_owned()]).await;

    tokio::join!(eu.publish(TOPIC, 0..1), us.publish(TOPIC, 0..1));
    for region in [&eu, &us] {
        let mut texts = region.read(TOPIC, 2).await;
        texts.sort();
        assert_eq!(texts, ["eu-0", "us-0"]);
    }
}

#[tokio::test]
async fn one_peer_cannot_pass_for_another() {
    let [eu, us, asia] = replicated().await;
    let swap = |keys: [&RegionKey; 2]| keys.map(|key| vec![key.public_pem().to_owned()]);
    eu.declare(|f| [f.peers[0].public_keys, f.peers[1].public_keys] = swap([&asia.key, &us.key])).await;
    us.await_down("eu", "lists this key under another region").await;
    eu.await_down("us", "is not among the publicKeys of region us").await;
}

#[tokio::test]
async fn a_link_says_what_its_federation_lacks_or_has_wrong() {
    let [eu, us] = replicated().await;
    eu.declare(|federation| federation.peers[0].address = None).await;
    eu.await_down("us", "no address is known for region us").await;
    eu.declare(|federation| federation.peers[0].public_keys.clear()).await;
    eu.await_down("us", "no public key is known for region us").await;
    eu.declare(|federation| federation.peers[0].address = Some(us.broker.http_address.to_string())).await;
    eu.await_down("us", "does not speak Geminga's link protocol").await;
    eu.declare(|federation| federation.peers[0].id = 9).await;
    eu.await_down("us", "region us has id 2, but the Federation in eu gives it 9").await;
    us.await_down("eu", "region us has id 2, but the Federation in eu gives it 9").await;

    eu.declare(|federation| federation.peers.clear()).await;
    us.await_down("eu", "region eu does not accept the key of us").await;
    assert_eq!(eu.control().region().await.links, []);
    eu.declare(|_| {}).await;
    tokio::join!(eu.await_up("us"), us.await_up("eu"));
}

#[tokio::test]
async fn a_peer_cannot_touch_a_namespace_that_does_not_list_it_and_other_topics_go_on() {
    const PRIVATE: &str = "persistent://pay/private/cards";
    let [eu, us] = replicated().await;
    eu.control().namespace("pay/private", active_active(&["eu", "us"])).await;
    us.control().namespace("pay/private", active_active(&["us"])).await;
    eu.publish(PRIVATE, 0..5).await;
    eu.await_stuck("us", PRIVATE, "has no namespace pay/private that is replicated with eu").await;

    eu.publish(TOPIC, 0..5).await;
    assert_eq!(us.read(TOPIC, 5).await, numbered("eu", 0..5));
    let client = us.broker.client().await;
    let existing = client.subscribe_with(PRIVATE, "audit", Default::default(), |command| {
        command.force_topic_creation = Some(false);
    });
    assert_eq!(existing.await.unwrap_err().code(), ServerError::TopicNotFound);

    eu.control().namespace("pay/private", active_active(&["eu"])).await;
    eu.await_shipped("us").await;
}

#[tokio::test]
async fn a_namespace_that_reaches_the_peer_late_gets_all_that_was_published_meanwhile() {
    let [eu, us] = federate().await;
    eu.control().namespace(NAMESPACE, active_active(&["eu", "us"])).await;
    eu.control().topic(TOPIC, TopicSpec::default()).await;
    eu.publish(TOPIC, 0..100).await;
    eu.await_stuck("us", TOPIC, "apply the same Tenant and TopicNamespace there").await;
    assert_eq!(eu.link("us").await.unshipped_entries, 100);

    us.control().namespace(NAMESPACE, active_active(&["eu", "us"])).await;
    eu.await_shipped("us").await;
    assert_eq!(us.read(TOPIC, 100).await, numbered("eu", 0..100));
}

#[tokio::test]
async fn garbage_on_the_peer_port_closes_that_connection_only() {
    let [eu, us] = replicated().await;
    let half_a_handshake = b"\x16\x03\x01\x02\x00\x01".to_vec();
    let callers = [vec![0xff; 4096], b"GET / HTTP/1.1\r\n\r\n".to_vec(), half_a_handshake].map(async |bytes| {
        let mut stream = TcpStream::connect(us.peer_address).await.unwrap();
        stream.write_all(&bytes).await.unwrap();
        _ = within("the broker to hang up", stream.read_to_end(&mut Vec::new())).await;
    });
    futures::future::join_all(callers).await;

    eu.publish(TOPIC, 0..5).await;
    assert_eq!(us.read(TOPIC, 5).await, numbered("eu", 0..5));
    assert_eq!(eu.broker.output().matches("the link is up").count(), 1);
}
