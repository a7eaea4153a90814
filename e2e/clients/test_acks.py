"""What comes back, and what does not."""

import pytest
from client import numbered, values
from waiting import until


@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared", "Key_Shared"])
def test_only_unacknowledged_messages_return(client, topic, kind):
    consumer, producer = client.consumer(topic, type=kind), client.producer(topic)
    producer.send_all(numbered(10))
    consumer.ack(*consumer.take(10)[::2])
    consumer.close()
    assert client.consumer(topic, type=kind).values_to_end(producer) == numbered(10)[1::2]


def test_a_cumulative_ack_covers_everything_up_to_its_message(client, topic):
    consumer, producer = client.consumer(topic), client.producer(topic)
    producer.send_all(numbered(10))
    consumer.ack_cumulative(consumer.take(10)[6])
    consumer.close()
    assert client.consumer(topic).values_to_end(producer) == numbered(10, 7)


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_batch_index_acks_leave_only_the_rest_of_a_batch(client, topic, kind):
    options = {"type": kind, "batch_index_acks": True}
    consumer, producer = client.consumer(topic, **options), client.producer(topic, batch=100)
    producer.send_all(numbered(100))
    messages = consumer.take(100)
    assert [message.id.batch_index for message in messages] == list(range(100))
    consumer.ack(*(message for index, message in enumerate(messages) if index % 9))
    consumer.close()
    assert client.consumer(topic, **options).values_to_end(producer) == numbered(100)[::9]


def test_a_cumulative_ack_can_end_inside_a_batch(client, topic):
    consumer, producer = client.consumer(topic, batch_index_acks=True), client.producer(topic, batch=5)
    producer.send_all(numbered(15))
    consumer.ack_cumulative(consumer.take(15)[7])
    consumer.close()
    assert client.consumer(topic, batch_index_acks=True).values_to_end(producer) == numbered(15, 8)


def test_without_batch_index_acks_a_half_acknowledged_batch_returns_whole(client, topic):
    consumer, producer = client.consumer(topic, batch_index_acks=False), client.producer(topic, batch=5)
    producer.send_all(numbered(15))
    consumer.ack_cumulative(consumer.take(15)[7])
    consumer.close()
    assert client.consumer(topic).values_to_end(producer) == numbered(15, 5)


@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_a_negative_ack_brings_that_message_back_and_counts(client, topic, kind):
    consumer, producer = client.consumer(topic, type=kind, nack_delay_ms=100), client.producer(topic)
    producer.send_all(["held", "refused"])
    _, message = consumer.take(2)
    for count in (1, 2):
        consumer.nack(message)
        message = consumer.receive()
        assert (message.value, message.redeliveries) == ("refused", count)
    assert consumer.values_to_end(producer) == []


def test_a_negative_ack_rewinds_an_exclusive_subscription(client, broker, topic):
    consumer, producer = client.consumer(topic, nack_delay_ms=100), client.producer(topic)
    producer.send_all(["acked", "refused", "held"])
    acked, refused, _ = consumer.take(3)
    consumer.ack(acked)
    until(lambda: broker.subscription(topic)["msgBacklog"] == 2, "the ack")
    consumer.nack(refused)
    assert consumer.values(2) == ["refused", "held"]


@pytest.mark.needs("redelivery of everything unacknowledged")
@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_a_consumer_can_ask_for_all_that_it_holds_again(client, topic, kind):
    consumer, producer = client.consumer(topic, type=kind), client.producer(topic)
    producer.send_all(numbered(5))
    held = consumer.take(5)
    consumer.redeliver()
    assert consumer.values(5) == values(held)
    assert consumer.values_to_end(producer) == []


@pytest.mark.full("python", "node")
def test_an_ack_timeout_brings_a_message_back(client, library, topic):
    shortest = 1000 if library.startswith("java") else 10_000
    consumer = client.consumer(topic, type="Shared", ack_timeout_ms=shortest)
    client.producer(topic).send("forgotten")
    assert [(m.value, m.redeliveries) for m in consumer.take(2)] == [("forgotten", 0), ("forgotten", 1)]


def test_a_consumer_at_the_unacked_cap_gets_more_only_as_it_acknowledges(client, broker, namespace, topic):
    broker.rest("POST", f"namespaces/{namespace}/maxUnackedMessagesPerConsumer", 5)
    consumer = client.consumer(topic, type="Shared", name="c")
    client.producer(topic).send_all(numbered(10))
    held = consumer.take(5)
    stats = broker.consumers(topic)["c"]
    assert (stats["unackedMessages"], stats["blockedConsumerOnUnackedMsgs"]) == (5, True)
    consumer.ack(*held)
    assert consumer.values(5) == numbered(10, 5)
