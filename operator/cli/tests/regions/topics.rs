//! What a link does to the peer's topics and schemas.

use geminga_api::control::Outcome;
use geminga_api::policies::{AutoCreate, Policies, Retention};
use geminga_api::spec::{NamespaceSpec, TenantSpec, TopicSpec};
use geminga_testkit::{Producer, SubType, pb};

use crate::fixture::{NAMESPACE, Region, TOPIC, active_active, numbered, replicated};

fn partitioned(partitions: u32) -> TopicSpec {
    TopicSpec { partitions, ..TopicSpec::default() }
}

#[tokio::test]
async fn a_topic_is_created_and_grown_on_the_peer_and_a_later_manifest_adopts_it() {
    let [eu, us] = replicated().await;
    let policies = Policies { auto_create: Some(AutoCreate { allow: false, partitions: 0 }), ..Policies::default() };
    us.control().namespace(NAMESPACE, NamespaceSpec { policies, ..active_active(&["eu", "us"]) }).await;
    let (first, last) = (format!("{TOPIC}-partition-0"), format!("{TOPIC}-partition-3"));

    eu.control().topic(TOPIC, partitioned(2)).await;
    eu.publish(&first, 0..5).await;
    eu.await_shipped("us").await;
    let client = us.broker.client().await;
    assert_eq!(client.partitions(TOPIC).await.unwrap(), 2);
    let _billing = client.subscribe(&first, "billing", SubType::Shared).await;

    eu.control().topic(TOPIC, partitioned(4)).await;
    eu.publish(&last, 5..10).await;
    eu.await_shipped("us").await;
    assert_eq!(client.partitions(TOPIC).await.unwrap(), 4);
    // The new partition has the subscription already, so one that starts at the end misses nothing.
    let latest = Some(pb::command_subscribe::InitialPosition::Latest as i32);
    let billing = client.subscribe_with(&last, "billing", SubType::Shared, |ask| ask.initial_position = latest);
    let mut billing = billing.await.unwrap();
    billing.flow(10);
    assert_eq!(billing.receive_texts(5).await, numbered("eu", 5..10));

    assert_eq!(us.control().topic(TOPIC, partitioned(4)).await, Outcome::Adopted);
    assert_eq!(us.read(&first, 5).await, numbered("eu", 0..5));
}

#[tokio::test]
async fn a_topic_that_is_plain_in_one_region_and_partitioned_in_the_other_is_stuck_and_loses_nothing() {
    let [eu, us] = replicated().await;
    let first = format!("{TOPIC}-partition-0");
    eu.control().topic(TOPIC, partitioned(0)).await;
    us.control().topic(TOPIC, partitioned(2)).await;
    tokio::join!(eu.publish(TOPIC, 0..3), us.publish(&first, 0..3));
    eu.await_stuck("us", TOPIC, "plain in eu and partitioned in us").await;
    us.await_stuck("eu", TOPIC, "plain in eu and partitioned in us").await;
    assert_eq!(eu.read(TOPIC, 3).await, numbered("eu", 0..3));
    assert_eq!(us.read(&first, 3).await, numbered("us", 0..3));
}

#[tokio::test]
async fn a_declared_subscription_misses_nothing_that_reached_the_peer_before_the_manifest() {
    let [eu, us] = replicated().await;
    let retention = Some(Retention { max_age_seconds: Some(0), max_bytes: Some(0) });
    let policies = Policies { retention, ..Policies::default() };
    us.control().namespace(NAMESPACE, NamespaceSpec { policies, ..active_active(&["eu", "us"]) }).await;
    let spec = TopicSpec { subscriptions: ["billing".to_owned()].into(), ..TopicSpec::default() };
    eu.control().topic(TOPIC, spec.clone()).await;
    eu.publish(TOPIC, 0..5).await;
    tokio::join!(eu.await_shipped("us"), us.await_shipped("eu"));
    // A change to the tenant applies retention at once.
    us.control()
        .tenant("pay", TenantSpec { regions: ["eu", "us"].map(String::from).into(), ..Default::default() })
        .await;

    us.control().topic(TOPIC, spec).await;
    let mut billing = us.broker.client().await.subscribe(TOPIC, "billing", SubType::Shared).await;
    billing.flow(10);
    assert_eq!(billing.receive_texts(5).await, numbered("eu", 0..5));
}

/// A record with one field.
fn avro(field: &str) -> Vec<u8> {
    let field = format!(r#"{{"name":"{field}","type":"string","default":""}}"#);
    format!(r#"{{"type":"record","name":"Order","fields":[{field}]}}"#).into_bytes()
}

/// Its messages are to say which field their schema has.
pub async fn typed_producer(region: &Region, field: &str) -> Producer {
    let (kind, schema_data) = (pb::schema::Type::Avro as i32, avro(field).into());
    let schema = Some(pb::Schema { r#type: kind, schema_data, ..Default::default() });
    region.broker.client().await.producer_with(TOPIC, |command| command.schema = schema).await.unwrap()
}

/// Asks for each message's schema as soon as the message is there.
pub async fn assert_decodes(region: &Region, count: usize) {
    let (client, mut reader) = (region.broker.client().await, region.reader(TOPIC).await);
    for _ in 0..count {
        let message = reader.receive().await;
        let (schema_version, request_id) = (message.metadata.schema_version.clone(), client.next_id());
        let reply = client.request(pb::CommandGetSchema { topic: TOPIC.to_owned(), schema_version, request_id }).await;
        let schema = reply.unwrap().get_schema_response.unwrap().schema.expect("the version is known");
        assert_eq!(schema.schema_data, avro(&message.text()), "in {}", region.name);
    }
}

#[tokio::test]
async fn schemas_registered_in_two_regions_at_once_both_reach_the_other_before_their_messages() {
    let [eu, us] = replicated().await;
    let paths = [eu.path_to("us"), us.path_to("eu")];
    paths.iter().for_each(|path| path.cut());
    typed_producer(&eu, "price").await.send_all(["price"]).await;
    typed_producer(&us, "total").await.send_all(["total"]).await;
    paths.iter().for_each(|path| path.heal());
    tokio::join!(assert_decodes(&eu, 2), assert_decodes(&us, 2));

    typed_producer(&eu, "tax").await.send_all(["tax"]).await;
    assert_decodes(&us, 3).await;
}
