"""Clients stay attached while the broker goes away. Each test has a broker of its own, with its default namespace."""

import pytest
from client import numbered, values
from traffic import Traffic
from waiting import until

TOPIC = "persistent://public/default/t"


@pytest.fixture
def broker(own_broker):
    return own_broker


def test_producers_consumers_and_readers_carry_on_after_a_restart(client, broker):
    consumer, reader, producer = client.consumer(TOPIC, type="Shared"), client.reader(TOPIC), client.producer(TOPIC)
    before = producer.send_all(numbered(4))
    consumer.ack(*consumer.take(4)[::2])
    assert reader.values(4) == numbered(4)
    until(lambda: broker.subscription(TOPIC)["msgBacklog"] == 2, "the acks")
    broker.stop()
    pending = producer.begin_send("sent meanwhile")
    broker.start()
    assert consumer.values(3) == [*numbered(4)[1::2], "sent meanwhile"]
    assert reader.values(1) == ["sent meanwhile"]
    assert pending.result() and producer.send("later") > before[-1]


@pytest.mark.parametrize("batching", [{}, {"batch": 4}], ids=["single", "batched"])
def test_with_deduplication_a_killed_broker_loses_and_repeats_nothing(client, broker, batching):
    broker.rest("POST", "namespaces/public/default/deduplication", True)
    with Traffic(client.producer(TOPIC, **batching)) as traffic:
        for _ in range(2):
            wanted = len(traffic.sent) + 50
            until(lambda wanted=wanted: len(traffic.sent) >= wanted, "traffic")
            broker.kill()
            broker.start()
    assert client.reader(TOPIC).read_all() == traffic.sent


def test_a_killed_broker_still_knows_which_sequence_ids_it_has(client, broker):
    broker.rest("POST", "namespaces/public/default/deduplication", True)
    for sequences in ([0, 1, 2], [1, 2, 3]):
        producer = client.producer(TOPIC, name="till")
        for sequence in sequences:
            producer.send(str(sequence), sequence=sequence)
        producer.close()
        broker.kill()
        broker.start()
    assert client.reader(TOPIC).read_all() == list("0123")


@pytest.mark.needs("ack receipts")
def test_an_ack_with_a_receipt_outlives_a_killed_broker(client, broker):
    consumer, producer = client.consumer(TOPIC, type="Shared", ack_receipts=True), client.producer(TOPIC)
    producer.send_all(numbered(6))
    messages = consumer.take(6)
    consumer.ack(*messages[::2])
    broker.kill()
    broker.start()
    assert consumer.values_to_end(producer) == values(messages[1::2])


def test_an_exclusive_producer_keeps_its_topic_through_a_restart(client, broker):
    producer = client.producer(TOPIC, access="Exclusive")
    producer.send("before")
    broker.kill()
    broker.start()
    producer.send("after")
    assert client.reader(TOPIC).read_all() == ["before", "after"]


def test_clients_carry_on_after_their_topic_is_unloaded(client, broker):
    consumer, producer = client.consumer(TOPIC), client.producer(TOPIC)
    producer.send("unacked")
    consumer.receive()
    broker.rest("PUT", f"{TOPIC}/unload")
    assert consumer.values_to_end(producer) == ["unacked"]
