//! A producer. Each send goes out when it is called, so holding several receipts is pipelining.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use magnetar_proto::pb;
use tokio::sync::{oneshot, watch};

use crate::client::Replies;
use crate::connection::ProducerRoute;
use crate::frame::{Frame, join_batch};
use crate::{Client, Error, MessageId, within};

/// Dropping it tells the broker nothing.
pub struct Producer {
    pub id: u64,
    /// The broker's latest answer to the Producer command.
    pub success: pb::CommandProducerSuccess,
    client: Client,
    topic: String,
    replies: Replies,
    is_closed: watch::Receiver<bool>,
    next_sequence_id: AtomicU64,
}

/// The outcome of one send. Receipts that come out of order are a panic.
#[must_use = "the message is sent, but only its receipt says that it is stored"]
pub struct Receipt(Pin<Box<dyn Future<Output = Result<MessageId, Error>> + Send>>);

impl Producer {
    pub(crate) async fn open(client: Client, command: pb::CommandProducer) -> Result<Self, Error> {
        let (id, topic) = (command.producer_id, command.topic.clone());
        let (closing, is_closed) = watch::channel(false);
        let route = ProducerRoute { pending: VecDeque::new(), is_closed: closing };
        client.connection.routes.register(|routes| _ = routes.producers.insert(id, route));
        let (_, replies) = client.start_request(command);
        let success = Default::default();
        let mut producer = Self { id, success, client, topic, replies, is_closed, next_sequence_id: 0.into() };
        producer.take_answer().await?;
        Ok(producer)
    }

    /// Waits until a producer that queued for exclusive access has it.
    pub async fn ready(&mut self) -> Result<(), Error> {
        while !self.success.producer_ready() {
            self.take_answer().await?;
        }
        Ok(())
    }

    async fn take_answer(&mut self) -> Result<(), Error> {
        let reply = self.client.next_reply(&format!("the broker to admit {self:?}"), &mut self.replies).await?;
        self.success = reply.producer_success.expect("the answer to Producer is ProducerSuccess");
        *self.next_sequence_id.get_mut() = (self.success.last_sequence_id() + 1) as u64;
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.success.producer_name
    }

    pub fn send(&self, body: impl AsRef<[u8]>) -> Receipt {
        self.send_with(body, |_| {})
    }

    pub fn send_keyed(&self, key: &str, body: impl AsRef<[u8]>) -> Receipt {
        self.send_with(body, |metadata| metadata.partition_key = Some(key.to_owned()))
    }

    /// Pipelines the messages, and panics unless every one is stored.
    pub async fn send_all(&self, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<MessageId> {
        let receipts: Vec<_> = bodies.into_iter().map(|body| self.send(body)).collect();
        let mut ids = Vec::new();
        for receipt in receipts {
            ids.push(receipt.await.unwrap_or_else(|error| panic!("send {} of {self:?}: {error:?}", ids.len())));
        }
        ids
    }

    pub fn send_batch(&self, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Receipt {
        let messages = values.into_iter().map(|value| (Default::default(), Bytes::copy_from_slice(value.as_ref())));
        self.send_batch_with(&messages.collect::<Vec<_>>(), |_| {})
    }

    pub fn send_batch_with(
        &self,
        messages: &[(pb::SingleMessageMetadata, Bytes)],
        edit: impl FnOnce(&mut pb::MessageMetadata),
    ) -> Receipt {
        self.send_with(join_batch(messages), |metadata| {
            metadata.num_messages_in_batch = Some(messages.len() as i32);
            edit(metadata);
        })
    }

    /// The Send command follows the edited metadata, and so does the next sequence id.
    pub fn send_with(&self, body: impl AsRef<[u8]>, edit: impl FnOnce(&mut pb::MessageMetadata)) -> Receipt {
        let frame = self.frame(body.as_ref(), edit);
        let sequence_id = frame.command.send.as_ref().map_or(0, |send| send.sequence_id);
        self.send_bytes(sequence_id, frame.encode())
    }

    /// The frame that [`Self::send_with`] would send, for a test to spoil and pass to [`Self::send_bytes`].
    pub fn frame(&self, body: &[u8], edit: impl FnOnce(&mut pb::MessageMetadata)) -> Frame {
        let mut metadata = pb::MessageMetadata {
            producer_name: self.name().to_owned(),
            sequence_id: self.next_sequence_id.load(Ordering::Relaxed),
            publish_time: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            uncompressed_size: Some(body.len() as u32),
            schema_version: self.success.schema_version.clone().filter(|version| !version.is_empty()),
            ..Default::default()
        };
        edit(&mut metadata);
        let after = metadata.sequence_id.saturating_add(metadata.num_messages_in_batch().max(1) as u64);
        self.next_sequence_id.fetch_max(after.max(metadata.highest_sequence_id().saturating_add(1)), Ordering::Relaxed);
        let send = pb::CommandSend {
            producer_id: self.id,
            sequence_id: metadata.sequence_id,
            highest_sequence_id: metadata.highest_sequence_id,
            num_messages: metadata.num_messages_in_batch,
            is_chunk: metadata.num_chunks_from_msg.map(|chunks| chunks > 1),
            ..Default::default()
        };
        Frame::with_payload(send, &metadata, body)
    }

    /// Goes out even after the broker's CloseProducer, as a send in flight would.
    pub fn send_bytes(&self, sequence_id: u64, frame: Vec<u8>) -> Receipt {
        let (waiter, outcome) = oneshot::channel();
        let routes = self.client.connection.routes.clone();
        routes.register(|routes| {
            match routes.producers.get_mut(&self.id) {
                Some(route) if !*route.is_closed.borrow() => route.pending.push_back((sequence_id, waiter)),
                _ => _ = waiter.send(Err(Error::Closed)),
            }
            self.client.send_bytes(frame);
        });
        let (what, client) = (format!("the receipt for {sequence_id} of {self:?}"), self.client.clone());
        Receipt(Box::pin(async move {
            within(&what, outcome).await.unwrap_or_else(|_| Err(client.connection.routes.loss()))
        }))
    }

    /// Waits for the broker to close this producer or the connection, and says which.
    pub async fn closed(&self) -> Error {
        let mut is_closed = self.is_closed.clone();
        match within(&format!("the broker to close {self:?}"), is_closed.wait_for(|closed| *closed)).await {
            Ok(_) => Error::Closed,
            Err(_) => self.client.connection.routes.loss(),
        }
    }

    pub async fn close(&self) -> Result<(), Error> {
        let (producer_id, request_id) = (self.id, self.client.next_id());
        self.client.request(pb::CommandCloseProducer { producer_id, request_id, ..Default::default() }).await.map(drop)
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "producer {} on {}", self.id, self.topic)
    }
}

impl Future for Receipt {
    type Output = Result<MessageId, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}
