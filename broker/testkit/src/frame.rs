//! Pulsar's framing.
//!
//! ```text
//! frame    [u32 size of the rest][u32 size][BaseCommand], then for Send and Message [0x0e01][u32 CRC32C][payload]
//! payload  [u32 size][MessageMetadata][body]
//! batch    a body with [u32 size][SingleMessageMetadata][value] for each message
//! ```

use bytes::{Buf, BufMut, Bytes, BytesMut};
use magnetar_proto::pb::{self, base_command::Type};
use prost::Message;

const CHECKSUM_MAGIC: u16 = 0x0e01;
const MAX_FRAME_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub command: Box<pb::BaseCommand>,
    pub payload: Option<Bytes>,
}

impl Frame {
    pub fn new(command: impl Command) -> Self {
        Self { command: Box::new(command.wrap()), payload: None }
    }

    pub fn with_payload(command: impl Command, metadata: &pb::MessageMetadata, body: &[u8]) -> Self {
        let mut payload = Vec::new();
        put_sized(&mut payload, &metadata.encode_to_vec());
        payload.put_slice(body);
        Self { payload: Some(payload.into()), ..Self::new(command) }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![0; 4];
        put_sized(&mut out, &self.command.encode_to_vec());
        if let Some(payload) = &self.payload {
            out.put_u16(CHECKSUM_MAGIC);
            out.put_u32(crc32c::crc32c(payload));
            out.put_slice(payload);
        }
        let size = out.len() as u32 - 4;
        out[..4].copy_from_slice(&size.to_be_bytes());
        out
    }

    /// Takes one frame off `buffer`, if a whole one is there. A payload must have a correct checksum.
    pub fn decode(buffer: &mut BytesMut) -> Result<Option<Self>, String> {
        let Some(size) = buffer.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) else { return Ok(None) };
        if size > MAX_FRAME_BYTES {
            return Err(format!("a frame claims {size} bytes"));
        }
        if buffer.len() < 4 + size {
            return Ok(None);
        }
        let mut rest = buffer.split_to(4 + size).freeze().slice(4..);
        let command = Box::new(take_message(&mut rest, "a command")?);
        if rest.is_empty() {
            return Ok(Some(Self { command, payload: None }));
        }
        match (rest.try_get_u16(), rest.try_get_u32()) {
            (Ok(CHECKSUM_MAGIC), Ok(sum)) if sum == crc32c::crc32c(&rest) => {
                Ok(Some(Self { command, payload: Some(rest) }))
            }
            (Ok(CHECKSUM_MAGIC), _) => Err("a payload's checksum is wrong".to_owned()),
            _ => Err("a payload has no checksum".to_owned()),
        }
    }
}

/// A payload's metadata and body.
pub fn split_payload(mut payload: Bytes) -> Result<(pb::MessageMetadata, Bytes), String> {
    Ok((take_message(&mut payload, "a payload's metadata")?, payload))
}

/// An uncompressed batch's body. Each `payload_size` is filled in.
pub fn join_batch(messages: &[(pb::SingleMessageMetadata, Bytes)]) -> Bytes {
    let mut body = Vec::new();
    for (single, value) in messages {
        let single = pb::SingleMessageMetadata { payload_size: value.len() as i32, ..single.clone() };
        put_sized(&mut body, &single.encode_to_vec());
        body.put_slice(value);
    }
    body.into()
}

pub fn split_batch(mut body: Bytes) -> Result<Vec<(pb::SingleMessageMetadata, Bytes)>, String> {
    let mut messages = Vec::new();
    while !body.is_empty() {
        let single: pb::SingleMessageMetadata = take_message(&mut body, "a batched message's metadata")?;
        let value = take(&mut body, single.payload_size as usize, "a batched message")?;
        messages.push((single, value));
    }
    Ok(messages)
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

fn take(rest: &mut Bytes, size: usize, what: &str) -> Result<Bytes, String> {
    (size <= rest.len()).then(|| rest.split_to(size)).ok_or_else(|| format!("{what} is cut short"))
}

fn take_message<M: Message + Default>(rest: &mut Bytes, what: &str) -> Result<M, String> {
    let size = take(rest, 4, what)?.get_u32();
    M::decode(take(rest, size as usize, what)?).map_err(|error| format!("{what} is garbled: {error}"))
}

/// A `BaseCommand`, or something that goes in one.
pub trait Command {
    fn wrap(self) -> pb::BaseCommand;
}

impl Command for pb::BaseCommand {
    fn wrap(self) -> Self {
        self
    }
}

macro_rules! commands {
    ($($command:ident $kind:ident $field:ident,)*) => {$(
        impl Command for pb::$command {
            fn wrap(self) -> pb::BaseCommand {
                pb::BaseCommand { r#type: Type::$kind as i32, $field: Some(self), ..Default::default() }
            }
        }
    )*};
}

commands! {
    CommandAck Ack ack,
    CommandAckResponse AckResponse ack_response,
    CommandActiveConsumerChange ActiveConsumerChange active_consumer_change,
    CommandAuthResponse AuthResponse auth_response,
    CommandCloseConsumer CloseConsumer close_consumer,
    CommandCloseProducer CloseProducer close_producer,
    CommandConnect Connect connect,
    CommandConnected Connected connected,
    CommandConsumerStats ConsumerStats consumer_stats,
    CommandError Error error,
    CommandFlow Flow flow,
    CommandGetLastMessageId GetLastMessageId get_last_message_id,
    CommandGetOrCreateSchema GetOrCreateSchema get_or_create_schema,
    CommandGetSchema GetSchema get_schema,
    CommandGetTopicsOfNamespace GetTopicsOfNamespace get_topics_of_namespace,
    CommandLookupTopic Lookup lookup_topic,
    CommandMessage Message message,
    CommandNewTxn NewTxn new_txn,
    CommandPartitionedTopicMetadata PartitionedMetadata partition_metadata,
    CommandPing Ping ping,
    CommandPong Pong pong,
    CommandProducer Producer producer,
    CommandProducerSuccess ProducerSuccess producer_success,
    CommandRedeliverUnacknowledgedMessages RedeliverUnacknowledgedMessages redeliver_unacknowledged_messages,
    CommandSeek Seek seek,
    CommandSend Send send,
    CommandSendReceipt SendReceipt send_receipt,
    CommandSubscribe Subscribe subscribe,
    CommandSuccess Success success,
    CommandTcClientConnectRequest TcClientConnectRequest tc_client_connect_request,
    CommandUnsubscribe Unsubscribe unsubscribe,
    CommandWatchTopicList WatchTopicList watch_topic_list,
}
