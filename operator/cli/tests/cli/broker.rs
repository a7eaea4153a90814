use std::fs;
use std::net::TcpListener;

use geminga_testkit::{BrokerProcess, Client, within};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::command::{BINARY, command, geminga};

#[tokio::test]
async fn flags_override_the_file_and_a_signal_stops_it_cleanly() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().port();
    let listeners = format!("[{{name: a, port: {taken}, httpPort: {taken}}}, {{name: b, port: 0, httpPort: 0}}]");
    fs::write(path("config"), format!("\u{feff}listeners: {listeners}\r\n")).unwrap();

    let args = ["broker", "--data", &path("data"), "--config", &path("config"), "--port", "0", "--http-port", "0"];
    let mut broker = command(&args).spawn().unwrap();
    let mut lines = BufReader::new(broker.stdout.take().unwrap()).lines();
    for _ in ["a", "b"] {
        let line = within("a listener", lines.next_line()).await.unwrap().unwrap();
        let (address, _) = line.strip_prefix("listening on pulsar://").unwrap().split_once(" and http://").unwrap();
        Client::connect(address.parse().unwrap()).await.ping().await.unwrap();
    }
    kill_process(Pid::from_raw(broker.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(within("the broker to stop", broker.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_taken_port_a_locked_folder_and_a_bad_file_each_get_one_message() {
    let running = BrokerProcess::spawn(BINARY).await;
    let folder = tempfile::tempdir().unwrap();
    let (own, locked) = (folder.path().display().to_string(), running.data_dir().display().to_string());
    let broker = async |data: &str, port: &str, more: &[&str]| {
        geminga(&[&["broker", "--data", data, "--port", port, "--http-port", "0"], more].concat()).await
    };

    let port = running.address.port().to_string();
    broker(&own, &port, &[]).await.failure(&[&port]);
    broker(&locked, "0", &[]).await.failure(&[&locked]);
    let config = running.write_file("bad.yaml", "regoin: eu").display().to_string();
    broker(&own, "0", &["--config", &config]).await.failure(&[&config, "regoin"]);
    broker(&own, "0", &["--config", "no/such/file"]).await.failure(&["no/such/file"]);
}
