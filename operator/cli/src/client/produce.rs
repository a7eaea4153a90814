//! `geminga produce`

use std::ffi::OsString;

use anyhow::{anyhow, bail};
use futures::stream::{self, BoxStream, StreamExt};
use magnetar::OutgoingMessage;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use super::{CONNECT_TIMEOUT, Destination, IN_FLIGHT, REQUEST_TIMEOUT, broker_words, cause};
use crate::{counted, print};

/// The most that a broker takes by default.
const MAX_LINE_BYTES: usize = 5 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    destination: Destination,
    /// The messages. With none, each line of standard input is one
    #[arg(value_name = "MESSAGE")]
    messages: Vec<OsString>,
    /// A key for every message, which keeps them in one partition
    #[arg(long)]
    key: Option<String>,
}

pub async fn run(Args { destination, messages, key }: Args) -> anyhow::Result<()> {
    let topic = &destination.topic;
    let client = destination.connect().await?;
    let attach = || client.partitioned_producer(topic.to_string()).send_timeout(REQUEST_TIMEOUT).create();
    let producer = attach().await.map_err(|error| anyhow!("cannot produce to {topic}: {}", cause(&error)))?;

    let send = async |payload: anyhow::Result<Vec<u8>>| {
        let mut message = OutgoingMessage::with_payload(payload?);
        message.key.clone_from(&key);
        producer.send(message).await.map_err(|error| anyhow!(cause(&error)))
    };
    let mut receipts = payloads(messages).map(send).buffered(IN_FLIGHT);
    let mut stored = 0;
    while let Some(receipt) = receipts.next().await {
        if let Err(error) = receipt {
            // A broker ends a producer without a reason, and gives the reason, such as a quota, to the next.
            let refusal = timeout(CONNECT_TIMEOUT, attach()).await.ok().and_then(Result::err);
            let error = refusal.as_ref().and_then(broker_words).unwrap_or_else(|| error.to_string());
            bail!("message {} was not confirmed, and later ones may be missing: {error}", stored + 1);
        }
        stored += 1;
    }
    print(format!("sent {} to {topic}\n", counted(stored, "message"))).map(drop)
}

fn payloads(arguments: Vec<OsString>) -> BoxStream<'static, anyhow::Result<Vec<u8>>> {
    if !arguments.is_empty() {
        return stream::iter(arguments).map(|argument| Ok(argument.into_encoded_bytes())).boxed();
    }
    let lines = FramedRead::new(
        tokio::io::stdin(),
        AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MAX_LINE_BYTES),
    );
    let payload = |line: Result<tokio_util::bytes::Bytes, _>| match line {
        Ok(line) => Ok(line.strip_suffix(b"\r").unwrap_or(&line).to_vec()),
        Err(AnyDelimiterCodecError::Io(error)) => Err(anyhow!("cannot read standard input: {error}")),
        Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) => {
            Err(anyhow!("its line is longer than {} MiB; split it", MAX_LINE_BYTES >> 20))
        }
    };
    lines.map(payload).boxed()
}
