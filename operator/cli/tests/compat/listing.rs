//! The topic lists behind pattern subscriptions.

use geminga_testkit::{BrokerProcess, Client, Error, ServerError, pb};

use crate::BINARY;

#[tokio::test]
async fn a_namespace_that_does_not_exist_has_no_topics() {
    let broker = BrokerProcess::spawn(BINARY).await;
    let client = broker.client().await;
    client.producer("orders").await;

    assert_eq!(topics(&client, "public/default").await.unwrap(), ["persistent://public/default/orders"]);
    assert!(topics(&client, "public/later").await.unwrap().is_empty());
    assert!(topics(&client, "nobody/later").await.unwrap().is_empty());
    assert_eq!(topics(&client, "no slash").await.unwrap_err().code(), ServerError::InvalidTopicName);
}

async fn topics(client: &Client, namespace: &str) -> Result<Vec<String>, Error> {
    let (request_id, namespace) = (client.next_id(), namespace.to_owned());
    let reply = client.request(pb::CommandGetTopicsOfNamespace { request_id, namespace, ..Default::default() }).await?;
    Ok(reply.get_topics_of_namespace_response.unwrap().topics)
}
