//! `geminga consume`

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{anyhow, bail};
use clap::ValueEnum;
use futures::stream::{FuturesUnordered, StreamExt};
use magnetar::proto::pb::command_subscribe::{InitialPosition, SubType};
use magnetar::{MultiTopicsMessage, PartitionedConsumer, PulsarError};
use tokio::time::{Instant, sleep_until, timeout};

use super::{CONNECT_TIMEOUT, Destination, IN_FLIGHT, cause};
use crate::{counted, print, signals};

const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    destination: Destination,
    /// Join this Shared subscription, and acknowledge what is printed. Without one, the topic is only read
    #[arg(short, long, value_name = "NAME")]
    subscription: Option<String>,
    /// Where to start, unless the subscription exists
    #[arg(long, value_name = "POSITION", default_value = "earliest")]
    from: Position,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<NonZeroUsize>,
    /// Stop once no message has come for this long, such as 5s. That is a failure if --count is not reached
    #[arg(long, value_name = "DURATION", value_parser = idle_timeout)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Position {
    Earliest,
    Latest,
}

fn idle_timeout(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && *time <= MAX_TIMEOUT);
    parsed.ok_or_else(|| "write it like 500ms, 5s or 2m, above zero and up to 365d".to_owned())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let topic = &args.destination.topic;
    let client = args.destination.connect().await?;
    let builder = client.partitioned_consumer(topic.to_string()).initial_position(match args.from {
        Position::Earliest => InitialPosition::Earliest,
        Position::Latest => InitialPosition::Latest,
    });
    let builder = match &args.subscription {
        Some(name) => builder.subscription(name).subscription_type(SubType::Shared),
        None => builder.subscription(format!("geminga-consume-{:016x}", rand::random::<u64>())).durable(false),
    };
    let consumer = builder.receiver_queue_size(IN_FLIGHT).subscribe().await;
    let consumer = consumer.map_err(|error| anyhow!("cannot consume from {topic}: {}", cause(&error)))?;

    let result = relay(&consumer, &args).await;
    // A clean close tells the broker that what was fetched ahead did not crash this consumer.
    _ = timeout(CONNECT_TIMEOUT, consumer.close()).await;
    result
}

/// Prints each message and then acknowledges it. Returns only once the broker has every acknowledgement.
async fn relay(consumer: &PartitionedConsumer, args: &Args) -> anyhow::Result<()> {
    let lost =
        |error: PulsarError| anyhow!("lost the broker at {} ({}); run again", args.destination.url, cause(&error));
    let mut shutdown = std::pin::pin!(signals::shutdown()?);
    let mut acks = FuturesUnordered::new();
    let (mut printed, mut last_arrival) = (0, Instant::now());

    let timed_out = loop {
        if args.count.is_some_and(|count| printed == count.get()) {
            break false;
        }
        tokio::select! {
            biased;
            () = &mut shutdown => break false,
            Some(ack) = acks.next() => Result::map_err(ack, lost)?,
            received = consumer.receive(), if acks.len() < IN_FLIGHT => {
                let MultiTopicsMessage { topic, message } = received.map_err(lost)?;
                if !print([&message.payload[..], b"\n"].concat())? {
                    break false;
                }
                acks.push(async move { consumer.ack(&topic, message.message_id).await });
                (printed, last_arrival) = (printed + 1, Instant::now());
            }
            () = sleep_until(last_arrival + args.timeout.unwrap_or_default()),
                if args.timeout.is_some() && acks.len() < IN_FLIGHT => break true,
        }
    };
    while let Some(ack) = acks.next().await {
        ack.map_err(lost)?;
    }
    match args.count {
        Some(count) if timed_out => bail!("got {} of {count} before the timeout", counted(printed, "message")),
        _ => Ok(()),
    }
}
