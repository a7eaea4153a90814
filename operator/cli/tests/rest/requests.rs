//! What holds for every call: routing, names, parameters and the limits on connections.

use std::net::SocketAddr;

use geminga_testkit::{BrokerProcess, SubType, within};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::*;

/// Sends bytes as they are, and reads until the broker hangs up.
pub async fn exchange(address: SocketAddr, request: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), Vec::new());
    // A broker that refuses a request part of the way through may reset the connection.
    _ = stream.write_all(request.as_bytes()).await;
    _ = within("the broker to hang up", stream.read_to_end(&mut reply)).await;
    String::from_utf8_lossy(&reply).into_owned()
}

#[tokio::test]
async fn what_is_not_supported_says_so_and_never_looks_like_a_missing_object() {
    let (_broker, admin) = standalone().await;
    admin.put(TOPIC, NO_BODY).await.ok();
    refused(admin.get("/admin/v3/transactions/coordinators").await, 501, "transactions");
    refused(admin.get("/admin/v3/functions/public/default").await, 501, "functions");
    refused(admin.get("/admin/persistent/public/standalone/default/t/stats").await, 501, "v1");
    refused(admin.get("/lookup/v2/destination/persistent/public/standalone/default/t").await, 501, "v1");
    refused(admin.post(&topic("maxProducers"), json!(1)).await, 501, "maxProducers");
    refused(admin.put("clusters/other", json!({})).await, 501, "Federation");
    refused(admin.get("brokers/configuration").await, 501, "--config");
    refused(admin.post(&topic("stats"), NO_BODY).await, 405, "POST");
    refused(admin.get("/nothing").await, 404, "/admin/v2");
}

#[tokio::test]
async fn a_parameter_is_obeyed_or_refused_unless_it_is_off() {
    let (_broker, admin) = standalone().await;
    admin.put(TOPIC, NO_BODY).await.ok();
    refused(admin.post(&topic("messageTTL?messageTTL=5&isGlobal=true"), NO_BODY).await, 501, "isGlobal");
    assert_eq!(admin.get(&topic("messageTTL")).await.status, 204);
    admin.post(&topic("messageTTL?messageTTL=5&isGlobal=false&authoritative=true"), NO_BODY).await.ok();
    refused(admin.delete(&format!("{TOPIC}?force=yes")).await, 400, "true or false");
    assert_eq!(admin.get(&topic("messageTTL")).await.ok(), 5);
}

#[tokio::test]
async fn odd_names_reach_nothing_else() {
    let (broker, admin) = standalone().await;
    admin.put(TOPIC, NO_BODY).await.ok();
    for (path, status) in [
        ("persistent/public/default/..", 412),
        ("persistent/public/default/%2E%2E", 412),
        ("persistent/public/default/x%2F..%2Ft", 412),
        ("persistent/public/default/x/../t", 501),
        ("persistent/public/default/%2574", 404),
        ("persistent/public/default/%FF", 400),
        ("persistent/public/x%2F..%2Fdefault/t", 412),
        ("persistent/public%2Fdefault/t/t", 412),
        ("tenants/public%2Fdefault", 412),
    ] {
        let request = format!("DELETE /admin/v2/{path}?force=true HTTP/1.1\r\nconnection: close\r\n\r\n");
        let reply = exchange(broker.http_address, &request).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{path}: {reply}");
    }
    assert_eq!(admin.get("persistent/public/default").await.ok(), json!(["persistent://public/default/t"]));
}

#[tokio::test]
async fn names_are_read_as_pulsars_clients_encode_them() {
    let (broker, admin) = standalone().await;
    let client = broker.client().await;
    let _consumer = client.subscribe("é 100%+", "team/job 1", SubType::Shared).await;
    let path = "persistent/public/default/%C3%A9+100%25%2B/subscription";
    assert_eq!(admin.get(&format!("{path}s")).await.ok(), json!(["team/job 1"]));
    for spelling in ["team%252Fjob%2B1", "team%252Fjob%25201", "team%2Fjob%201"] {
        admin.post(&format!("{path}/{spelling}/skip_all"), NO_BODY).await.ok();
    }
}

#[tokio::test]
async fn oversized_and_stalled_requests_are_cut_off() {
    let broker = BrokerProcess::new(BINARY).with_config(|config| config.keep_alive_seconds = 1).start().await;
    let (address, put) = (broker.http_address, "PUT /admin/v2/tenants/a HTTP/1.1\r\n");
    for (rest, status) in [
        ("content-length: 3000000\r\n\r\n", "HTTP/1.1 413"),
        ("content-length: 10\r\n\r\n{", "HTTP/1.1 408"),
        ("connection: close\r\ncontent-length: 1\r\n\r\n{", "HTTP/1.1 400"),
    ] {
        let reply = exchange(address, &format!("{put}{rest}")).await;
        assert!(reply.starts_with(status) && reply.contains("reason"), "{rest:?}: {reply}");
    }
    let chunked = format!("{put}transfer-encoding: chunked\r\n\r\n300000\r\n{}\r\n0\r\n\r\n", " ".repeat(3 << 20));
    let padded = format!("{put}x: {}\r\n\r\n", "x".repeat(1 << 20));
    for request in ["", put, &chunked, &padded] {
        assert!(!exchange(address, request).await.contains("HTTP/1.1 2"));
    }
    assert_eq!(broker.admin().get("tenants").await.ok(), json!(["public"]));
}
