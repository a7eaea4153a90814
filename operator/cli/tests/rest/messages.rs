//! Reading stored messages and their ids.

use geminga_testkit::pb::{CompressionType, KeyValue};
use serde_json::{Value, json};

use crate::fixture::*;
use crate::requests::exchange;

#[tokio::test]
async fn a_messages_metadata_comes_in_headers_and_its_text_cannot_forge_one() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    let sent = client.producer("t").await.send_with("body", |metadata| {
        metadata.publish_time = 1_000_000_000_123;
        metadata.partition_key = Some("é\r\nx-forged: 1".to_owned());
        metadata.properties = vec![KeyValue { key: "a: B".to_owned(), value: "😀\r\n\u{7f}".to_owned() }];
    });
    let id = sent.await.unwrap();
    let path = topic(&format!("ledger/{}/entry/{}", id.ledger, id.entry));
    let reply = admin.get(&path).await;
    let header = |name: &str| String::from_utf8_lossy(reply.headers[name].as_bytes()).into_owned();
    assert_eq!(reply.body, "body");
    assert_eq!(header("x-pulsar-message-id"), format!("{}:{}", id.ledger, id.entry));
    assert_eq!(header("x-pulsar-publish-time"), "2001-09-09T01:46:40.123Z");
    assert_eq!(header("x-pulsar-partition-key"), "é%0D%0Ax-forged: 1");
    assert_eq!(serde_json::from_str::<Value>(&header("x-pulsar-property")).unwrap(), json!({"a: B": "😀\r\n\u{7f}"}));

    // Java's admin client compares this name with its case.
    let raw =
        exchange(broker.http_address, &format!("GET /admin/v2/{path} HTTP/1.1\r\nconnection: close\r\n\r\n")).await;
    assert!(raw.contains("\r\nX-Pulsar-PROPERTY: {"), "{raw}");
    refused(admin.get(&topic(&format!("ledger/{}/entry/1", id.ledger))).await, 404, "Message not found");
}

#[tokio::test]
async fn a_compressed_body_is_unpacked_and_a_damaged_one_is_an_error() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    let producer = client.producer("t").await;
    // An LZ4 block of five literals.
    for claimed in [5, 6, u32::MAX] {
        let sent = producer.send_with(b"\x50hello", |metadata| {
            (metadata.compression, metadata.uncompressed_size) = (Some(CompressionType::Lz4 as i32), Some(claimed));
        });
        sent.await.unwrap();
        match admin.get(&topic("examinemessage")).await {
            reply if claimed == 5 => assert_eq!(reply.body, "hello"),
            reply => refused(reply, 500, "cannot be shown"),
        }
    }
}

#[tokio::test]
async fn messages_are_found_by_place_and_by_time() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    let (producer, mut ids) = (client.producer("t").await, Vec::new());
    assert_eq!(admin.get(&topic("lastMessageId")).await.ok()["entryId"], -1);
    refused(admin.get(&topic("examinemessage")).await, 412, "0 entries");
    for (body, time) in [("a", 10), ("b", 20), ("c", 30)] {
        ids.push(producer.send_with(body, |metadata| metadata.publish_time = time).await.unwrap());
    }
    for (query, body) in
        [("", "c"), ("initialPosition=earliest", "a"), ("initialPosition=latest&messagePosition=2", "b")]
    {
        assert_eq!(admin.get(&topic(&format!("examinemessage?{query}"))).await.body, body);
    }
    assert_eq!(admin.get(&topic("messageid/11")).await.ok(), id_json(ids[1]));
    assert_eq!(admin.get(&topic("lastMessageId")).await.ok(), id_json(ids[2]));

    producer.send_batch(["d", "e"]).await.unwrap();
    assert_eq!(admin.get(&topic("lastMessageId")).await.ok()["batchIndex"], 1);
    assert_eq!(admin.get(&topic("examinemessage")).await.headers["x-pulsar-num-batch-message"], "2");
}
