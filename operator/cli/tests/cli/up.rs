//! `up` following files, starting and ending.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use geminga_operator::plan::ready_condition;
use geminga_testkit::eventually;
use rustix::process::Signal;
use serde_json::json;

use crate::command::{finish, geminga, geminga_with_input, manifest};
use crate::site::{CREATED, Site, sorted_messages};

#[tokio::test]
async fn edits_are_followed_and_a_broken_file_changes_nothing() {
    let site = Site::running().await;
    let good = manifest("Topic", "extra", "topicNamespace: orders, partitions: 2");
    site.write("extra.yaml", &good);
    site.printed("Topic team-pay/extra: Ready").await;

    let broken = [("", "half saved"), (&good[..good.len() - 5], "YAML"), (&good.replace("2}", "1}"), "cannot shrink")];
    for (text, cause) in broken {
        site.write("extra.yaml", text);
        site.printed(cause).await;
        site.printed("The last valid manifests stay in force").await;
        assert_eq!(site.item("Topic", "extra").await["spec"]["partitions"], 2);
    }

    site.write("extra.yaml", good.replace("2}", "5}"));
    site.printed("valid again").await;
    site.printed("Topic team-pay/extra: Ready").await;
    let client = geminga_testkit::Client::connect(([127, 0, 0, 1], site.port).into()).await;
    assert_eq!(client.partitions("persistent://payments/orders/extra").await.unwrap(), 5);
}

#[tokio::test]
async fn a_removed_topic_is_an_orphan_and_comes_back_with_its_messages() {
    let mut site = Site::new();
    let topic = manifest("Topic", "kept", "topicNamespace: orders");
    site.write("kept.yaml", &topic);
    site.start().await;
    geminga(&["produce", &site.url(1), "payments/orders/kept", "precious"]).await.success();

    let orphans = async || site.item("Tenant", "payments").await["status"]["orphans"].take();
    fs::remove_file(site.path("kept.yaml")).unwrap();
    site.printed("Topic team-pay/kept: removed").await;
    eventually("an orphan", async || orphans().await == json!(["persistent://payments/orders/kept"])).await;

    site.write("kept.yaml", &topic);
    site.printed("Topic team-pay/kept: Ready").await;
    eventually("no orphan", async || orphans().await.is_null()).await;
    assert_eq!(sorted_messages(&site.url(1), "payments/orders/kept", 1).await, ["precious"]);
}

#[tokio::test]
async fn a_quota_that_fills_during_produce_is_named_there_and_in_status() {
    let mut site = Site::new();
    site.edit("2-tenant.yaml", "storage: 5Gi", "storage: 1Mi");
    site.start().await;
    let lines = ("x".repeat(10_000) + "\n").repeat(2000);
    let ended = geminga_with_input(&["produce", &site.url(1), CREATED], lines).await;
    ended.failure(&["was not confirmed", "storage quota"]);
    let table = async || geminga(&["status", "--data", &site.data()]).await.success();
    eventually("the quota in status", async || table().await.contains("storage quota")).await;
}

#[tokio::test]
async fn of_thirty_topics_the_wrong_one_fails_alone() {
    let mut site = Site::new();
    let topic = |n| {
        manifest("Topic", &format!("t{n}"), if n == 17 { "topicNamespace: ordres" } else { "topicNamespace: orders" })
    };
    site.write("thirty.yaml", (0..30).map(topic).collect::<String>());
    site.start().await;
    assert!(site.output().contains("TopicNamespace team-pay/ordres does not exist"));

    let mut items = site.items().await;
    assert_eq!(items.len(), 37);
    items.retain(|item| ready_condition(&item["status"]).unwrap()["status"] != "True");
    assert_eq!(items.iter().map(|item| &item["metadata"]["name"]).collect::<Vec<_>>(), ["t17"]);
}

#[tokio::test]
async fn however_up_ends_its_brokers_do_too_and_the_next_finds_keys_and_messages() {
    let mut site = Site::running().await;
    let key = site.item("BrokerCluster", "eu").await["status"]["publicKey"].take();
    assert!(key.as_str().unwrap().contains("BEGIN PUBLIC KEY"));
    for secret in ["key.pem", "token"] {
        let file = fs::metadata(site.path("data/regions/messaging/eu").join(secret)).unwrap();
        assert_eq!(file.permissions().mode() & 0o777, 0o600);
    }
    geminga(&["produce", &site.url(1), CREATED, "kept"]).await.success();

    // The brokers of the first may not have gone yet when the second starts.
    site.stop(Signal::KILL).await;
    site.start().await;
    site.stop(Signal::KILL).await;
    eventually("the brokers to end", async || !site.listens(1) && !site.listens(2)).await;
    geminga(&["status", "--data", &site.data()]).await.failure(&["no `geminga up` is running"]);

    site.start().await;
    assert_eq!(site.item("BrokerCluster", "eu").await["status"]["publicKey"], key);
    assert_eq!(sorted_messages(&site.url(1), CREATED, 1).await, ["kept"]);
    assert!(site.stop(Signal::INT).await.success());
    assert!(!site.listens(1) && !site.listens(2));
}

#[tokio::test]
async fn whatever_prevents_a_start_gets_one_message() {
    let mut site = Site::new();
    let attempt = async |site: &Site| finish(site.command(), Vec::new()).await;

    let holder = TcpListener::bind(("127.0.0.1", site.port + 10)).unwrap();
    attempt(&site).await.failure(&["region us", &format!("127.0.0.1:{}", site.port + 10), "--port"]);
    eventually("the other region to end", async || !site.listens(1)).await;
    drop(holder);

    site.edit("3-topics.yaml", "partitions", "partitons");
    attempt(&site).await.failure(&["3-topics.yaml", "did you mean partitions?"]);
    site.edit("3-topics.yaml", "partitons", "partitions");

    site.write("data/regions/messaging/eu/key.pem", "hunter2");
    attempt(&site).await.failure(&["key.pem", "delete it"]);
    fs::remove_file(site.path("data/regions/messaging/eu/key.pem")).unwrap();

    let topics = site.path("3-topics.yaml").display().to_string();
    geminga(&["up", &topics, "--data", &site.data()]).await.failure(&["no BrokerCluster"]);

    site.start().await;
    attempt(&site).await.failure(&["another `geminga up` is using"]);
    assert_eq!(site.items().await.len(), 7);
}
