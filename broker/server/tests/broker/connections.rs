use std::time::Duration;

use geminga_api::config::Advertised;
use geminga_api::spec::TopicSpec;
use geminga_stores::embedded::Options;
use geminga_testkit::{Client, ServerError, SubType, pb};

use crate::{Rig, TOPIC};

#[tokio::test]
async fn a_garbled_or_oversized_frame_closes_only_its_connection() {
    let rig = Rig::start().await;
    let bystander = rig.client().await.producer(TOPIC).await;
    let frames: [&[u8]; 5] = [
        b"GET / HTTP/1.1\r\n\r\n",
        &[0, 0x60, 0, 0],
        &[0, 0, 0, 0],
        &[0, 0, 0, 6, 0, 0, 0, 9, 1, 2],
        &[0, 0, 0, 6, 0, 0, 0, 2, 8, 127],
    ];
    for frame in frames {
        for client in [rig.client().await, Client::without_handshake(rig.address).await] {
            client.send_bytes(frame);
            client.disconnected().await;
        }
        bystander.send("still here").await.unwrap();
    }
}

#[tokio::test]
async fn nothing_is_stored_from_a_message_with_a_bad_checksum_on() {
    let rig = Rig::start().await;
    let producer = rig.client().await.producer(TOPIC).await;
    let good = producer.send("good").await.unwrap();
    let mut spoilt = producer.frame(b"spoilt", |_| {}).encode();
    *spoilt.last_mut().unwrap() ^= 1;
    let (spoilt, after) = (producer.send_bytes(1, spoilt), producer.send("after"));
    assert_eq!(spoilt.await.unwrap_err().code(), ServerError::ChecksumError);
    assert!(after.await.is_err());
    let consumer = rig.client().await.subscribe(TOPIC, "s", SubType::Exclusive).await;
    assert_eq!(consumer.last_message_id().await.unwrap().id, good);
}

#[tokio::test]
async fn the_largest_message_passes_whole() {
    let rig = Rig::start().await;
    let client = rig.client().await;
    let body = vec![7; client.connected.max_message_size() as usize];
    client.producer(TOPIC).await.send(&body).await.unwrap();
    let mut consumer = client.subscribe(TOPIC, "s", SubType::Exclusive).await;
    consumer.flow(1);
    assert!(consumer.receive().await.body == body);
}

#[tokio::test]
async fn a_silent_connection_is_closed_and_its_messages_go_to_another() {
    let rig = Rig::with(Options::default(), |config| config.keep_alive_seconds = 1).await;
    let (silent, living) = (rig.client().await, rig.client().await);
    living.producer(TOPIC).await.send("x").await.unwrap();
    let mut first = silent.subscribe(TOPIC, "s", SubType::Shared).await;
    first.flow(1);
    first.receive().await;
    silent.stop_reading();
    let mut second = living.subscribe(TOPIC, "s", SubType::Shared).await;
    second.flow(1);
    assert_eq!(second.receive().await.text(), "x");
}

#[tokio::test]
async fn a_lookup_names_the_advertised_address_or_keeps_the_client_where_it_is() {
    let rig = Rig::start().await;
    let client = rig.client().await;
    assert!(client.lookup(TOPIC).await.unwrap().proxy_through_service_url());
    assert_eq!(client.lookup("team/missing/topic").await.unwrap_err().code(), ServerError::TopicNotFound);
    assert_eq!(client.lookup("team/../topic").await.unwrap_err().code(), ServerError::InvalidTopicName);

    let advertised = Advertised { host: "mq.example.com".into(), port: 7000, http_port: 7001 };
    let rig = Rig::with(Options::default(), |config| config.listeners[0].advertised = Some(advertised)).await;
    let found = rig.client().await.lookup(TOPIC).await.unwrap();
    assert_eq!(
        (found.broker_service_url(), found.proxy_through_service_url()),
        ("pulsar://mq.example.com:7000", false)
    );
}

#[tokio::test]
async fn transactions_are_refused_clearly() {
    let rig = Rig::start().await;
    let client = rig.client().await;
    let request = pb::CommandTcClientConnectRequest { request_id: client.next_id(), ..Default::default() };
    let r#type = pb::base_command::Type::TcClientConnectRequest as i32;
    client.send(pb::BaseCommand { r#type, tc_client_connect_request: Some(request), ..Default::default() });
    let reply = client.next_stray().await.unwrap().tc_client_connect_response.unwrap();
    assert!(reply.message().contains("does not support transactions"));
}

#[tokio::test]
async fn thousands_of_requests_at_once_are_all_answered() {
    let rig = Rig::start().await;
    let client = rig.client().await;
    let answers = futures::future::join_all((0..3000).map(|_| client.partitions(TOPIC))).await;
    assert!(answers.iter().all(|answer| *answer == Ok(0)));
}

#[tokio::test]
async fn a_batch_that_claims_billions_of_messages_is_not_stored() {
    let rig = Rig::start().await;
    let producer = rig.client().await.producer(TOPIC).await;
    let boastful = producer.frame(b"x", |metadata| metadata.num_messages_in_batch = Some(i32::MAX)).encode();
    assert_eq!(producer.send_bytes(0, boastful).await.unwrap_err().code(), ServerError::NotAllowedError);
    assert_eq!(rig.stored_bytes().await, 0);
}

#[tokio::test]
async fn large_replies_that_outrun_their_reader_all_arrive() {
    let rig = Rig::with(Options::default(), |config| config.max_message_bytes = 1 << 20).await;
    let name = format!("team/space/{}", "x".repeat(150));
    rig.control.topic(&name, TopicSpec { partitions: 1000, ..Default::default() }).await;
    let client = rig.client().await;
    let list = |_| {
        let (namespace, request_id) = ("team/space".to_owned(), client.next_id());
        client.request(pb::CommandGetTopicsOfNamespace { namespace, request_id, ..Default::default() })
    };
    client.stop_reading();
    let resume = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        client.resume_reading();
    };
    let (replies, ()) = tokio::join!(futures::future::join_all((0..120).map(list)), resume);
    for reply in replies {
        assert_eq!(reply.unwrap().get_topics_of_namespace_response.unwrap().topics.len(), 1000);
    }
}
