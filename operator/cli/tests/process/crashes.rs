use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use geminga_testkit::{BrokerProcess, Client, Consumer, MessageId, SubType};
use rand::{RngExt, SeedableRng};

use crate::{GEMINGA, TOPIC};

/// Everything that the consumer has yet to acknowledge, up to a message sent now.
async fn backlog(client: &Client, consumer: &mut Consumer) -> BTreeMap<MessageId, String> {
    let end = client.producer(TOPIC).await.send("end").await.unwrap();
    consumer.flow(u32::MAX);
    let mut backlog = BTreeMap::new();
    loop {
        let delivery = consumer.receive().await;
        if delivery.id == end {
            return backlog;
        }
        assert_eq!(backlog.insert(delivery.id, delivery.text()), None);
    }
}

/// Sends numbered messages until the connection breaks. As clients do, it first resends what had no receipt.
async fn send(client: &Client, receipted: &mut u64) {
    let Ok(producer) = client.producer_with(TOPIC, |command| command.producer_name = Some("counter".into())).await
    else {
        return;
    };
    let send = |number: u64| producer.send_with(number.to_string(), |metadata| metadata.sequence_id = number);
    let mut window: VecDeque<_> = (*receipted..*receipted + 50).map(send).collect();
    while window.pop_front().unwrap().await.is_ok() {
        window.push_back(send(*receipted + 50));
        *receipted += 1;
    }
}

#[derive(Default)]
struct Acks {
    sent: BTreeSet<MessageId>,
    receipted: BTreeSet<MessageId>,
}

/// Acknowledges two messages in three until the connection breaks.
async fn acknowledge(client: &Client, acks: &mut Acks) {
    let Ok(mut consumer) = client.subscribe_with(TOPIC, "worker", SubType::Exclusive, |_| {}).await else { return };
    consumer.flow(u32::MAX);
    while let Ok(delivery) = consumer.try_receive().await {
        assert!(!acks.receipted.contains(&delivery.id), "the ack for {:?} was forgotten", delivery.id);
        if delivery.id.entry % 3 != 0 {
            acks.sent.insert(delivery.id);
            if consumer.ack(delivery.id).await.is_ok() {
                acks.receipted.insert(delivery.id);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_kills_lose_no_receipted_message_or_ack() {
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let broker = BrokerProcess::new(GEMINGA).with_config(|config| config.policies.deduplication = Some(true));
    let mut broker = broker.start().await;
    let (mut receipted, mut acks) = (0, Acks::default());
    for _ in 0..20 {
        let client = broker.client().await;
        let progress = client.subscribe(TOPIC, "audit", SubType::Exclusive).await;
        let (goal, pause) = (receipted as i64 + 200, Duration::from_micros(random.random_range(0..150_000)));
        let kill = async {
            geminga_testkit::eventually("traffic", async || progress.last_message_id().await.unwrap().id.entry > goal)
                .await;
            tokio::time::sleep(pause).await;
            broker.kill();
        };
        tokio::join!(send(&client, &mut receipted), acknowledge(&client, &mut acks), kill);
        broker.restart().await;
    }
    println!("{receipted} messages and {} acks were receipted", acks.receipted.len());
    assert!(receipted > 2000 && !acks.receipted.is_empty());

    let client = broker.client().await;
    let all = backlog(&client, &mut client.subscribe(TOPIC, "audit", SubType::Exclusive).await).await;
    assert!(all.len() as u64 >= receipted);
    assert!(all.values().enumerate().all(|(number, text)| *text == number.to_string()), "a gap or a repeat");
    let left = backlog(&client, &mut client.subscribe(TOPIC, "worker", SubType::Exclusive).await).await;
    assert!(acks.receipted.iter().all(|id| !left.contains_key(id)), "an ack was forgotten");
    assert!(all.keys().all(|id| left.contains_key(id) || acks.sent.contains(id)), "a message was skipped");
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_hundred_thousand_messages_only_the_unacked_half_return_after_a_kill() {
    let mut broker = BrokerProcess::spawn(GEMINGA).await;
    let client = broker.client().await;
    let (producer, consumer) = (client.producer(TOPIC).await, client.subscribe(TOPIC, "s", SubType::Shared).await);
    for thousand in 0..100 {
        let ids = producer.send_all((0..1000).map(|number| (thousand * 1000 + number).to_string())).await;
        consumer.ack_many(ids.into_iter().step_by(2)).await.unwrap();
    }
    broker.restart().await;
    let client = broker.client().await;
    let left = backlog(&client, &mut client.subscribe(TOPIC, "s", SubType::Exclusive).await).await;
    assert!(left.into_values().eq((1..100_000).step_by(2).map(|number| number.to_string())));
}
