use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::frame::{Command, Frame, join_batch};
use crate::*;

/// The broker's end of a connection, played by the test.
struct Script(DuplexStream, BytesMut);

impl Script {
    async fn connect() -> (Client, Self) {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let mut script = Self(theirs, BytesMut::new());
        script.say(pb::CommandConnected::default()).await;
        let client = Client::handshake(ours, |_| {}).await.unwrap();
        assert!(script.hear().await.connect.is_some());
        (client, script)
    }

    async fn hear(&mut self) -> Box<pb::BaseCommand> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.1).unwrap() {
                return frame.command;
            }
            assert_ne!(within("a command", self.0.read_buf(&mut self.1)).await.unwrap(), 0);
        }
    }

    async fn say(&mut self, command: impl Command) {
        self.0.write_all(&Frame::new(command).encode()).await.unwrap();
    }

    async fn producer(&mut self, client: &Client) -> Producer {
        let admit = async {
            let request_id = self.hear().await.producer.unwrap().request_id;
            self.say(pb::CommandProducerSuccess { request_id, ..Default::default() }).await;
        };
        tokio::join!(client.producer("t"), admit).0
    }

    async fn consumer(&mut self, client: &Client) -> Consumer {
        let admit = async {
            let request_id = self.hear().await.subscribe.unwrap().request_id;
            self.say(pb::CommandSuccess { request_id, schema: None }).await;
        };
        tokio::join!(client.subscribe("t", "s", SubType::Failover), admit).0
    }

    async fn receipt(&mut self, producer: &Producer, sequence_id: u64) {
        let (producer_id, message_id) = (producer.id, Some(ID.into()));
        self.say(pb::CommandSendReceipt { producer_id, sequence_id, message_id, highest_sequence_id: None }).await;
    }
}

const ID: MessageId = MessageId { ledger: 33, entry: 4 };

#[test]
fn a_ping_is_framed_as_the_protocol_says() {
    assert_eq!(Frame::new(pb::CommandPing {}).encode(), b"\0\0\0\x09\0\0\0\x05\x08\x12\x92\x01\0");
}

#[test]
fn a_frame_is_decoded_once_it_is_whole_and_only_if_its_checksum_holds() {
    let frame = Frame::with_payload(pb::CommandSend::default(), &Default::default(), b"hello");
    let mut bytes = frame.encode();
    for end in 0..bytes.len() {
        assert_eq!(Frame::decode(&mut bytes[..end].into()), Ok(None));
    }
    assert_eq!(Frame::decode(&mut bytes[..].into()), Ok(Some(frame)));
    *bytes.last_mut().unwrap() ^= 1;
    assert_eq!(Frame::decode(&mut bytes[..].into()), Err("a payload's checksum is wrong".to_owned()));
}

#[tokio::test]
async fn pipelined_sends_end_in_a_receipt_a_close_or_a_lost_connection() {
    let (client, mut script) = Script::connect().await;
    let (closing, surviving) = (script.producer(&client).await, script.producer(&client).await);
    let receipts = (closing.send_batch(["a", "b"]), closing.send("c"), surviving.send("d"));
    assert_eq!(script.hear().await.send.unwrap().num_messages, Some(2));
    assert_eq!(script.hear().await.send.unwrap().sequence_id, 2);

    script.receipt(&closing, 0).await;
    script.say(pb::CommandCloseProducer { producer_id: closing.id, ..Default::default() }).await;
    drop(script);
    assert_eq!(receipts.0.await, Ok(ID));
    assert_eq!(receipts.1.await, Err(Error::Closed));
    assert_eq!(receipts.2.await, Err(Error::Disconnected));
    assert_eq!((closing.closed().await, surviving.closed().await), (Error::Closed, Error::Disconnected));
    assert_eq!(client.ping().await, Err(Error::Disconnected));
}

#[tokio::test]
#[should_panic(expected = "the receipt for 1 came when that for 0 was due")]
async fn a_receipt_out_of_order_fails_the_test() {
    let (client, mut script) = Script::connect().await;
    let producer = script.producer(&client).await;
    let receipts = (producer.send("a"), producer.send("b"));
    script.receipt(&producer, 1).await;
    _ = receipts.0.await;
}

#[tokio::test]
async fn a_consumer_sees_what_is_unacked_in_a_batch_and_then_its_close() {
    let (client, mut script) = Script::connect().await;
    let mut consumer = script.consumer(&client).await;
    let consumer_id = consumer.id;
    let message = pb::CommandMessage { consumer_id, message_id: ID.into(), ack_set: vec![0b101], ..Default::default() };
    let metadata = pb::MessageMetadata { num_messages_in_batch: Some(3), ..Default::default() };
    let body = join_batch(&["a", "b", "c"].map(|value| (Default::default(), Bytes::from(value))));
    script.0.write_all(&Frame::with_payload(message, &metadata, &body).encode()).await.unwrap();
    script.say(pb::CommandActiveConsumerChange { consumer_id, is_active: Some(true) }).await;
    script.say(pb::CommandCloseConsumer { consumer_id, ..Default::default() }).await;

    assert_eq!(consumer.next_active_change().await, Ok(true));
    assert_eq!(consumer.receive_texts(1).await, ["a", "c"]);
    assert_eq!(consumer.closed().await, Error::Closed);
}

#[tokio::test]
async fn a_batch_index_ack_clears_its_bits_and_reports_a_refusal() {
    let (client, mut script) = Script::connect().await;
    let consumer = script.consumer(&client).await;
    let refuse = async {
        let ack = script.hear().await.ack.unwrap();
        assert_eq!(ack.message_id[0].ack_set, [!1, 0b10]);
        let error = Some(ServerError::PersistenceError as i32);
        script.say(pb::CommandAckResponse { request_id: ack.request_id, error, ..Default::default() }).await;
    };
    let (outcome, ()) = tokio::join!(consumer.ack_in_batch(ID, 66, &[0, 64]), refuse);
    assert_eq!(outcome.unwrap_err().code(), ServerError::PersistenceError);
}

#[tokio::test]
async fn a_client_that_stops_reading_answers_pings_only_when_it_resumes() {
    let (client, mut script) = Script::connect().await;
    client.stop_reading();
    script.say(pb::CommandPing {}).await;
    assert!(timeout(Duration::from_millis(50), script.hear()).await.is_err());
    client.resume_reading();
    assert!(script.hear().await.pong.is_some());
}

#[tokio::test]
async fn a_proxy_holds_bytes_while_stalled_and_closes_connections_when_cut() {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap()).await;
    let mut near = TcpStream::connect(proxy.address).await.unwrap();
    let (mut far, _) = within("the proxy to dial", listener.accept()).await.unwrap();

    proxy.stall();
    near.write_u8(7).await.unwrap();
    assert!(timeout(Duration::from_millis(50), far.read_u8()).await.is_err());
    proxy.heal();
    assert_eq!(within("the held byte", far.read_u8()).await.unwrap(), 7);

    proxy.cut();
    proxy.heal();
    assert!(within("the cut", near.read_u8()).await.is_err());
    let _again = TcpStream::connect(proxy.address).await.unwrap();
    within("the proxy to dial again", listener.accept()).await.unwrap();
}

#[test]
fn a_port_is_handed_out_once() {
    assert_ne!(free_port(), free_port());
}

#[tokio::test]
async fn a_restart_is_a_new_process() {
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("geminga");
    let script = "#!/bin/sh\necho \"listening on pulsar://127.0.0.1:$5 and http://127.0.0.1:$7\"\nexec sleep 60\n";
    std::fs::write(&binary, script).unwrap();
    std::fs::set_permissions(&binary, std::fs::Permissions::from_mode(0o755)).unwrap();

    let mut broker = BrokerProcess::spawn(binary).await;
    let first = broker.pid();
    broker.restart().await;
    assert_ne!(broker.pid(), first);
    #[cfg(target_os = "linux")]
    assert!(broker.peak_bytes() > 0);
    broker.kill();
    assert!(!broker.is_running());
}

#[tokio::test]
async fn admin_calls_are_under_admin_v2_and_give_status_and_json() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let admin = Admin::new(listener.local_addr().unwrap());
    let answer = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") {
            request.push(stream.read_u8().await.unwrap());
        }
        assert!(request.starts_with(b"GET /admin/v2/tenants/t "));
        stream.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 14\r\n\r\n{\"reason\":\"x\"}").await.unwrap();
    };
    let (reply, ()) = tokio::join!(admin.get("tenants/t"), answer);
    assert_eq!((reply.status, reply.json["reason"].as_str()), (404, Some("x")));
}
