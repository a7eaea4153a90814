//! `status` against a stand-in for the API server. The tests of `up` cover `--data`.

use std::fs;

use geminga_testkit::free_port;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::command::{Ended, command, finish, geminga};

async fn status_at(port: u16, args: &[&str]) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
    });
    fs::write(folder.path().join("config"), kubeconfig.to_string()).unwrap();
    let mut command = command(&[&["status"], args].concat());
    command.env("KUBECONFIG", folder.path().join("config"));
    finish(command, Vec::new()).await
}

/// `answer` maps a request line to a status code and a body.
async fn api_server(answer: fn(&str) -> (u16, Value)) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut stream).lines();
            let (code, body) = answer(&lines.next_line().await.unwrap().unwrap());
            while lines.next_line().await.unwrap().is_some_and(|header| !header.is_empty()) {}
            stream.write_all(format!("HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n{body}").as_bytes()).await.unwrap();
        }
    });
    port
}

fn refusal(code: u16) -> (u16, Value) {
    (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": "you may not"}))
}

fn a_team_with_two_pages_of_topics(request: &str) -> (u16, Value) {
    let topic = |name| json!({"apiVersion": "geminga.io/v1alpha1", "kind": "Topic", "metadata": {"name": name, "namespace": "team"}});
    match (request.contains("/namespaces/team/"), request.contains("/topics?"), request.contains("continue=more")) {
        (false, ..) => refusal(403),
        (true, false, _) => (200, json!({"metadata": {}, "items": []})),
        (true, true, false) => (200, json!({"metadata": {"continue": "more"}, "items": [topic("a")]})),
        (true, true, true) => (200, json!({"metadata": {"continue": ""}, "items": [topic("b")]})),
    }
}

#[tokio::test]
async fn a_team_reads_every_page_of_its_own_namespace() {
    let port = api_server(a_team_with_two_pages_of_topics).await;
    status_at(port, &[]).await.failure(&["you may not", "--namespace"]);
    let json: Value = serde_json::from_str(&status_at(port, &["-n", "team", "-o", "json"]).await.success()).unwrap();
    let names: Vec<_> = json["items"].as_array().unwrap().iter().map(|item| &item["metadata"]["name"]).collect();
    assert_eq!(names, ["a", "b"]);
}

#[tokio::test]
async fn with_nothing_to_ask_it_says_what_is_missing() {
    geminga(&["status"]).await.failure(&["no usable Kubernetes context", "--data"]);
    geminga(&["status", "--data", "no/such/folder"]).await.failure(&["no `geminga up` is running"]);
    status_at(free_port(), &[]).await.failure(&["cannot reach Kubernetes"]);
    status_at(free_port(), &["--context", "other"]).await.failure(&["other", "get-contexts"]);
    status_at(api_server(|_| refusal(404)).await, &[]).await.failure(&["lacks Geminga's CRDs"]);
}
