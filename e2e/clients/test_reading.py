"""Readers, seeks and the last message id."""

import pytest
from client import numbered
from waiting import now_ms, until

BATCHING = pytest.mark.parametrize("batching", [{}, {"batch": 4}], ids=["single", "batched"])


def send_with_a_pause(producer):
    """Sends six messages, and gives a time after the first three and not after the rest."""
    producer.send_all(numbered(3))
    between = now_ms() + 1
    until(lambda: now_ms() >= between, "the clock to move")
    producer.send_all(numbered(6, 3))
    return between


@BATCHING
def test_a_reader_reads_to_the_end_and_stops(client, topic, batching):
    producer = client.producer(topic, **batching)
    reader = client.reader(topic)
    assert not reader.has_next()
    producer.send_all(numbered(10))
    assert reader.read_all() == numbered(10)
    producer.send("more")
    assert reader.read_all() == ["more"]


def test_a_reader_from_the_latest_position_gets_only_what_is_new(client, topic):
    producer = client.producer(topic)
    producer.send("old")
    reader = client.reader(topic, "latest")
    assert not reader.has_next()
    producer.send("new")
    assert reader.read_all() == ["new"]


@BATCHING
def test_a_reader_starts_after_the_id_that_it_is_given(client, topic, batching):
    ids = client.producer(topic, **batching).send_all(numbered(10))
    assert client.reader(topic, ids[5]).read_all() == numbered(10, 6)
    assert not client.reader(topic, ids[9]).has_next()


@pytest.mark.needs("an inclusive start id")
@BATCHING
def test_an_inclusive_reader_starts_at_the_id_that_it_is_given(client, topic, batching):
    ids = client.producer(topic, **batching).send_all(numbered(10))
    assert client.reader(topic, ids[5], inclusive=True).read_all() == numbered(10, 5)


@pytest.mark.needs("an inclusive start id")
def test_an_inclusive_reader_from_the_latest_position_gets_the_last_message(client, topic):
    client.producer(topic).send_all(numbered(3))
    assert client.reader(topic, "latest", inclusive=True).read_all() == numbered(3, 2)


def test_a_reader_leaves_no_subscription_behind(client, broker, topic):
    reader = client.reader(topic)
    assert len(broker.rest("GET", f"{topic}/stats")["subscriptions"]) == 1
    reader.close()
    assert broker.rest("GET", f"{topic}/stats")["subscriptions"] == {}


def test_a_reader_covers_every_partition(client, broker, topic):
    broker.rest("PUT", f"{topic}/partitions", 3)
    client.producer(topic).send_all(numbered(12))
    assert sorted(client.reader(topic).values(12)) == numbered(12)


def test_seeking_to_the_earliest_id_brings_acknowledged_messages_back(client, broker, topic):
    consumer, producer = client.consumer(topic), client.producer(topic)
    producer.send_all(numbered(5))
    consumer.ack(*consumer.take(5))
    until(lambda: broker.subscription(topic)["msgBacklog"] == 0, "the acks")
    consumer.seek("earliest")
    assert consumer.values_to_end(producer) == numbered(5)


@BATCHING
def test_a_consumer_seeks_to_just_after_an_id(client, topic, batching):
    consumer, producer = client.consumer(topic), client.producer(topic, **batching)
    producer.send_all(numbered(10))
    consumer.seek(consumer.take(10)[5].id)
    assert consumer.values_to_end(producer) == numbered(10, 6)


@pytest.mark.needs("an inclusive start id")
@BATCHING
def test_an_inclusive_consumer_seeks_to_an_id(client, topic, batching):
    consumer, producer = client.consumer(topic, inclusive=True), client.producer(topic, **batching)
    producer.send_all(numbered(10))
    consumer.seek(consumer.take(10)[5].id)
    assert consumer.values_to_end(producer) == numbered(10, 5)


def test_a_consumer_seeks_by_publish_time(client, topic):
    producer = client.producer(topic)
    between = send_with_a_pause(producer)
    consumer = client.consumer(topic)
    consumer.seek(between)
    assert consumer.values_to_end(producer) == numbered(6, 3)


def test_a_reader_seeks_by_publish_time(client, topic):
    producer = client.producer(topic)
    between = send_with_a_pause(producer)
    reader = client.reader(topic, "latest")
    reader.seek(between)
    assert reader.values_to_end(producer) == numbered(6, 3)


def test_a_reader_seeks_back_to_an_id(client, topic):
    producer = client.producer(topic)
    ids = producer.send_all(numbered(6))
    reader = client.reader(topic)
    reader.take(6)
    reader.seek(ids[2])
    assert reader.values_to_end(producer) == numbered(6, 3)


@pytest.mark.needs("the last message id")
@BATCHING
def test_the_last_message_id_is_that_of_the_last_receipt(client, topic, batching):
    consumer = client.consumer(topic)
    assert consumer.last_id().entry == -1
    ids = client.producer(topic, **batching).send_all(numbered(7))
    assert consumer.last_id() == ids[-1]
