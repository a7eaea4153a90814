//! A connection to a broker, as tests see it. It never retries, reconnects or follows a lookup.

use std::net::SocketAddr;
use std::sync::Arc;

use magnetar_proto::pb::command_subscribe::{InitialPosition, SubType};
use magnetar_proto::pb::{self, ServerError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use crate::connection::{Connection, refusal, request_id};
use crate::frame::{Command, Frame};
use crate::{Consumer, Producer, within};

/// The connection closes when the last clone, producer and consumer are dropped.
#[derive(Clone)]
pub struct Client {
    pub(crate) connection: Arc<Connection>,
    /// The broker's answer to Connect.
    pub connected: pb::CommandConnected,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    Refused {
        code: ServerError,
        message: String,
    },
    /// The broker closed this producer or consumer.
    Closed,
    /// The topic is terminated, and the consumer has had all of it.
    EndOfTopic,
    Disconnected,
}

/// Signed, as clients compare them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    pub ledger: i64,
    pub entry: i64,
}

pub(crate) type Replies = UnboundedReceiver<Result<Box<pb::BaseCommand>, Error>>;

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        Self::connect_with(address, |_| {}).await.unwrap_or_else(|error| panic!("connecting to {address}: {error:?}"))
    }

    pub async fn connect_with_token(address: SocketAddr, token: &str) -> Result<Self, Error> {
        Self::connect_with(address, |connect| {
            connect.auth_method_name = Some("token".to_owned());
            connect.auth_data = Some(token.to_owned().into());
        })
        .await
    }

    pub async fn connect_with(address: SocketAddr, edit: impl FnOnce(&mut pb::CommandConnect)) -> Result<Self, Error> {
        Self::handshake(dial(address).await?, edit).await
    }

    pub async fn handshake(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        edit: impl FnOnce(&mut pb::CommandConnect),
    ) -> Result<Self, Error> {
        let mut client = Self { connection: Arc::new(Connection::open(stream)), connected: Default::default() };
        let client_version = "geminga-testkit".to_owned();
        let mut connect = pb::CommandConnect { client_version, protocol_version: Some(21), ..Default::default() };
        edit(&mut connect);
        client.send(connect);
        let reply = client.next_stray().await?;
        refusal(&reply).map_or(Ok(()), Err)?;
        client.connected = reply.connected.expect("the answer to Connect is Connected");
        Ok(client)
    }

    /// A connection on which nothing has been said yet, not even Connect.
    pub async fn without_handshake(address: SocketAddr) -> Self {
        let stream = dial(address).await.unwrap_or_else(|_| panic!("nothing listens on {address}"));
        Self { connection: Arc::new(Connection::open(stream)), connected: Default::default() }
    }

    pub async fn producer(&self, topic: &str) -> Producer {
        self.producer_with(topic, |_| {}).await.unwrap_or_else(|error| panic!("producing to {topic}: {error:?}"))
    }

    pub async fn producer_with(
        &self,
        topic: &str,
        edit: impl FnOnce(&mut pb::CommandProducer),
    ) -> Result<Producer, Error> {
        let (producer_id, request_id) = (self.next_id(), self.next_id());
        let mut command =
            pb::CommandProducer { topic: topic.to_owned(), producer_id, request_id, ..Default::default() };
        edit(&mut command);
        Producer::open(self.clone(), command).await
    }

    /// A new subscription starts at the earliest message. Nothing arrives before [`Consumer::flow`].
    pub async fn subscribe(&self, topic: &str, subscription: &str, kind: SubType) -> Consumer {
        let consumer = self.subscribe_with(topic, subscription, kind, |_| {}).await;
        consumer.unwrap_or_else(|error| panic!("subscribing to {topic} as {subscription}: {error:?}"))
    }

    pub async fn subscribe_with(
        &self,
        topic: &str,
        subscription: &str,
        kind: SubType,
        edit: impl FnOnce(&mut pb::CommandSubscribe),
    ) -> Result<Consumer, Error> {
        let mut command = pb::CommandSubscribe {
            topic: topic.to_owned(),
            subscription: subscription.to_owned(),
            sub_type: kind as i32,
            consumer_id: self.next_id(),
            request_id: self.next_id(),
            initial_position: Some(InitialPosition::Earliest as i32),
            ..Default::default()
        };
        edit(&mut command);
        Consumer::open(self.clone(), command).await
    }

    pub async fn lookup(&self, topic: &str) -> Result<pb::CommandLookupTopicResponse, Error> {
        let lookup =
            pb::CommandLookupTopic { topic: topic.to_owned(), request_id: self.next_id(), ..Default::default() };
        Ok(self.request(lookup).await?.lookup_topic_response.expect("the answer to a lookup is a lookup response"))
    }

    /// 0 for a plain topic.
    pub async fn partitions(&self, topic: &str) -> Result<u32, Error> {
        let (topic, request_id) = (topic.to_owned(), self.next_id());
        let reply =
            self.request(pb::CommandPartitionedTopicMetadata { topic, request_id, ..Default::default() }).await?;
        Ok(reply.partition_metadata_response.expect("the answer is partition metadata").partitions())
    }

    /// Proves that the broker has read all that was sent before.
    pub async fn ping(&self) -> Result<(), Error> {
        let (waiter, pong) = oneshot::channel();
        self.connection.routes.register(|routes| routes.pings.push_back(waiter));
        self.send(pb::CommandPing {});
        within("a Pong", pong).await.map_err(|_| self.connection.routes.loss())
    }

    /// An id that no request, producer or consumer on this connection has had.
    pub fn next_id(&self) -> u64 {
        self.connection.next_id()
    }

    /// Sends a command whose request id is from [`Self::next_id`]. An error inside the reply becomes `Err`.
    pub async fn request(&self, command: impl Command) -> Result<Box<pb::BaseCommand>, Error> {
        let (what, mut replies) = self.start_request(command);
        self.next_reply(&what, &mut replies).await
    }

    /// Sends a command and awaits nothing.
    pub fn send(&self, command: impl Command) {
        self.send_bytes(Frame::new(command).encode());
    }

    pub fn send_bytes(&self, bytes: impl Into<Vec<u8>>) {
        self.connection.write(bytes.into());
    }

    /// The next command that no request, producer or consumer awaits.
    pub async fn next_stray(&self) -> Result<Box<pb::BaseCommand>, Error> {
        let next = async { self.connection.strays.lock().await.recv().await };
        within("a command from the broker", next).await.ok_or_else(|| self.connection.routes.loss())
    }

    /// Waits for the broker to hang up.
    pub async fn disconnected(&self) {
        within("the broker to close the connection", async {
            while self.connection.strays.lock().await.recv().await.is_some() {}
        })
        .await;
        self.connection.routes.loss();
    }

    /// Hangs up at once, as a crash would. What is not written yet is lost.
    pub fn disconnect(&self) {
        self.connection.close();
    }

    /// Leaves the socket unread, so pings go unanswered too. Writing still works.
    pub fn stop_reading(&self) {
        self.connection.is_reading.send_replace(false);
    }

    pub fn resume_reading(&self) {
        self.connection.is_reading.send_replace(true);
    }

    pub(crate) fn start_request(&self, command: impl Command) -> (String, Replies) {
        let command = command.wrap();
        let id = request_id(&command).expect("a request has a request id");
        let (waiter, replies) = unbounded_channel();
        self.connection.routes.register(|routes| _ = routes.requests.insert(id, waiter));
        let what = format!("the answer to {:?} request {id}", command.r#type());
        self.send(command);
        (what, replies)
    }

    pub(crate) async fn next_reply(&self, what: &str, replies: &mut Replies) -> Result<Box<pb::BaseCommand>, Error> {
        within(what, replies.recv()).await.unwrap_or_else(|| Err(self.connection.routes.loss()))
    }
}

async fn dial(address: SocketAddr) -> Result<TcpStream, Error> {
    let stream = within(&format!("a connection to {address}"), TcpStream::connect(address)).await;
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(|_| Error::Disconnected)
}

impl Error {
    pub(crate) fn refused(code: i32, message: &str) -> Self {
        Self::Refused { code: code.try_into().unwrap_or(ServerError::UnknownError), message: message.to_owned() }
    }

    /// Panics unless this is a refusal.
    #[track_caller]
    pub fn code(&self) -> ServerError {
        self.expect_refusal().0
    }

    /// Panics unless this is a refusal.
    #[track_caller]
    pub fn message(&self) -> &str {
        self.expect_refusal().1
    }

    #[track_caller]
    fn expect_refusal(&self) -> (ServerError, &str) {
        match self {
            Self::Refused { code, message } => (*code, message),
            other => panic!("expected a refusal, not {other:?}"),
        }
    }
}

impl MessageId {
    pub const EARLIEST: Self = Self { ledger: -1, entry: -1 };
    pub const LATEST: Self = Self { ledger: i64::MAX, entry: i64::MAX };
    /// What the receipt for an already stored message names.
    pub const DUPLICATE: Self = Self::EARLIEST;
}

impl From<&pb::MessageIdData> for MessageId {
    fn from(id: &pb::MessageIdData) -> Self {
        Self { ledger: id.ledger_id as i64, entry: id.entry_id as i64 }
    }
}

impl From<MessageId> for pb::MessageIdData {
    fn from(id: MessageId) -> Self {
        Self { ledger_id: id.ledger as u64, entry_id: id.entry as u64, ..Self::default() }
    }
}
