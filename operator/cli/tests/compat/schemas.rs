//! Schema versions as clients get and fetch them. Go sends its bytes schema as type `None`.

use geminga_testkit::pb::schema::Type;
use geminga_testkit::{BrokerProcess, Client, Error, ServerError, SubType, pb};

use crate::BINARY;

const TOPIC: &str = "persistent://public/default/raw";

#[tokio::test]
async fn a_bytes_producer_gets_a_version_that_consumers_can_fetch() {
    let broker = BrokerProcess::spawn(BINARY).await;
    let client = broker.client().await;

    let version = version_for(&client, Type::None).await.unwrap();
    assert_eq!(version.len(), 8);
    assert_eq!(version_for(&client, Type::None).await.unwrap(), version);
    assert_eq!(fetch(&client, &version).await.unwrap(), Type::None);
}

#[tokio::test]
async fn a_bytes_version_does_not_fix_the_type_of_its_topic() {
    let broker = BrokerProcess::spawn(BINARY).await;
    let client = broker.client().await;
    let bytes = version_for(&client, Type::None).await.unwrap();

    let string = version_for(&client, Type::String).await.unwrap();
    assert_eq!(fetch(&client, &string).await.unwrap(), Type::String);
    assert_eq!(fetch(&client, &bytes).await.unwrap(), Type::None);
    assert_eq!(version_for(&client, Type::Int32).await.unwrap_err().code(), ServerError::IncompatibleSchema);
}

#[tokio::test]
async fn on_a_typed_topic_bytes_are_no_schema_at_all() {
    let broker = BrokerProcess::spawn(BINARY).await;
    let client = broker.client().await;
    version_for(&client, Type::String).await.unwrap();

    assert!(version_for(&client, Type::None).await.unwrap().is_empty());
    client.subscribe_with(TOPIC, "any", SubType::Shared, |ask| ask.schema = Some(schema(Type::None))).await.unwrap();
    assert_eq!(fetch(&client, &[]).await.unwrap(), Type::String);
}

#[tokio::test]
async fn bytes_do_not_satisfy_a_topic_that_requires_its_schema() {
    let broker = BrokerProcess::new(BINARY).with_config(|config| config.policies.schema_required = Some(true));
    let broker = broker.start().await;
    let client = broker.client().await;
    version_for(&client, Type::String).await.unwrap();

    assert_eq!(version_for(&client, Type::None).await.unwrap_err().code(), ServerError::IncompatibleSchema);
}

#[tokio::test]
async fn a_bytes_producer_is_let_in_where_clients_may_not_add_schemas() {
    let broker = BrokerProcess::new(BINARY).with_config(|config| config.policies.schema_auto_update = Some(false));
    let broker = broker.start().await;

    assert!(version_for(&broker.client().await, Type::None).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_deleted_version_is_not_served_and_its_number_is_not_used_again() {
    let broker = BrokerProcess::spawn(BINARY).await;
    let client = broker.client().await;
    let deleted = version_for(&client, Type::String).await.unwrap();
    broker.admin().delete("schemas/public/default/raw/schema").await.ok();

    assert_eq!(fetch(&client, &[]).await.unwrap_err().code(), ServerError::TopicNotFound);
    let next = version_for(&client, Type::Int32).await.unwrap();
    assert_eq!(fetch(&client, &next).await.unwrap(), Type::Int32);
    assert_eq!(fetch(&client, &deleted).await.unwrap_err().code(), ServerError::TopicNotFound);
}

fn schema(kind: Type) -> pb::Schema {
    pb::Schema { r#type: kind as i32, ..Default::default() }
}

async fn version_for(client: &Client, kind: Type) -> Result<Vec<u8>, Error> {
    let producer = client.producer_with(TOPIC, |ask| ask.schema = Some(schema(kind))).await?;
    Ok(producer.success.schema_version().to_vec())
}

/// An empty version is the latest.
async fn fetch(client: &Client, version: &[u8]) -> Result<Type, Error> {
    let schema_version = Some(version.to_vec().into());
    let ask = pb::CommandGetSchema { request_id: client.next_id(), topic: TOPIC.to_owned(), schema_version };
    Ok(client.request(ask).await?.get_schema_response.unwrap().schema.unwrap().r#type())
}
