"""Access modes, deduplication, and the ways that a topic turns producers away."""

import pytest
from client import Producer, numbered
from process import ClientError
from waiting import PATIENCE, until

REFUSED = "ProducerBusy|ProducerFenced"


def fill_backlog(client, broker, namespace, topic, policy):
    broker.rest("POST", f"namespaces/{namespace}/backlogQuota", {"limitSize": 10_000, "policy": policy})
    consumer, producer = client.consumer(topic), client.producer(topic)
    producer.send("x" * 20_000)
    until(lambda: not broker.rest("GET", f"{topic}/stats")["publishers"], "the producer to be closed")
    return consumer, producer


def test_two_producers_cannot_share_a_name(client, connect, topic):
    client.producer(topic, name="till")
    with pytest.raises(ClientError, match="ProducerBusy"):
        connect().producer(topic, name="till")


@pytest.mark.parametrize("held, wanted", [("Exclusive", "Exclusive"), ("Exclusive", "Shared"), ("Shared", "Exclusive")])
def test_an_exclusive_producer_is_alone_on_its_topic(client, connect, topic, held, wanted):
    holder, rival = client.producer(topic, access=held), connect()
    with pytest.raises(ClientError, match=REFUSED):
        rival.producer(topic, access=wanted)
    holder.send("first")
    holder.close()
    rival.producer(topic, access=wanted).send("second")
    assert client.reader(topic).read_all() == ["first", "second"]


def test_a_waiting_producer_gets_the_topic_when_the_holder_leaves(client, topic):
    holder = client.producer(topic, access="Exclusive")
    options = {"access": "WaitForExclusive"}
    waiting = client.driver.begin("producer", on=client.handle, topic=topic, schema=None, options=options)
    holder.send_all(numbered(3))
    assert client.reader(topic).read_all() == numbered(3)
    assert not waiting.done()
    holder.close()
    Producer(client.driver, waiting.result(PATIENCE)).send("next")
    assert client.reader(topic).read_all() == [*numbered(3), "next"]


@pytest.mark.needs("ExclusiveWithFencing")
def test_a_fencing_producer_shuts_the_holder_out(client, connect, topic):
    holder = client.producer(topic, access="Exclusive")
    holder.send("before")
    usurper = connect().producer(topic, access="ExclusiveWithFencing")
    with pytest.raises(ClientError, match="ProducerFenced"):
        holder.send("fenced")
    usurper.send("after")
    assert client.reader(topic).read_all() == ["before", "after"]


@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
def test_deduplication_drops_a_sequence_id_sent_again(client, broker, namespace, topic, is_on):
    broker.rest("POST", f"namespaces/{namespace}/deduplication", is_on)
    for sequences in ([0, 1, 2], [1, 2, 3]):
        producer = client.producer(topic, name="till")
        for sequence in sequences:
            producer.send(str(sequence), sequence=sequence)
        producer.close()
    assert client.reader(topic).read_all() == list("0123" if is_on else "012123")


@pytest.mark.needs("the last sequence id")
@pytest.mark.parametrize(
    "batching",
    [{}, pytest.param({"batch": 4}, marks=pytest.mark.needs("the highest sequence id of a batch"))],
    ids=["single", "batched"],
)
def test_a_returning_producer_carries_on_from_its_last_sequence_id(client, broker, namespace, topic, batching):
    broker.rest("POST", f"namespaces/{namespace}/deduplication", True)
    first = client.producer(topic, name="till", **batching)
    assert first.last_sequence() == -1
    first.send_all(numbered(10))
    first.close()
    second = client.producer(topic, name="till", **batching)
    assert second.last_sequence() == 9
    second.send_all(numbered(12, 10))
    assert client.reader(topic).read_all() == numbered(12)


def test_a_terminated_topic_closes_its_producers_and_can_still_be_read(client, broker, topic):
    consumer, producer = client.consumer(topic), client.producer(topic)
    last = producer.send_all(numbered(3))[-1]
    end = broker.rest("POST", f"{topic}/terminate")
    assert (end["ledgerId"], end["entryId"]) == (last.ledger, last.entry)
    until(lambda: not broker.rest("GET", f"{topic}/stats")["publishers"], "the producer to be closed")
    consumer.ack(*consumer.take(3))
    until(lambda: broker.subscription(topic)["msgBacklog"] == 0, "the acks")
    assert client.reader(topic).read_all() == numbered(3)


@pytest.mark.needs("an error for a terminated topic")
def test_a_terminated_topic_refuses_old_and_new_producers(client, broker, topic):
    producer = client.producer(topic)
    producer.send("last")
    broker.rest("POST", f"{topic}/terminate")
    with pytest.raises(ClientError, match="TopicTerminated"):
        producer.send("late")
    with pytest.raises(ClientError, match="TopicTerminated"):
        client.producer(topic)


@pytest.mark.full("java2", "java4")
def test_a_full_backlog_refuses_a_new_producer(client, broker, namespace, topic):
    fill_backlog(client, broker, namespace, topic, "producer_exception")
    with pytest.raises(ClientError, match="ProducerBlockedQuotaExceededException"):
        client.producer(topic)


def test_a_full_backlog_fails_sends_until_it_is_consumed(client, broker, namespace, topic):
    consumer, producer = fill_backlog(client, broker, namespace, topic, "producer_exception")
    with pytest.raises(ClientError, match="ProducerBlockedQuotaExceededException"):
        producer.send("refused")
    consumer.ack(consumer.receive())
    until(lambda: broker.subscription(topic)["msgBacklog"] == 0, "the ack")
    assert consumer.values_to_end(client.producer(topic)) == []


def test_a_full_backlog_holds_sends_until_it_is_consumed(client, broker, namespace, topic):
    consumer, producer = fill_backlog(client, broker, namespace, topic, "producer_request_hold")
    held = producer.begin_send("held")
    large = consumer.receive()
    assert not held.done()
    consumer.ack(large)
    held.result(PATIENCE)
    assert consumer.values(1) == ["held"]


@pytest.mark.needs("transactions")
def test_transactions_are_refused_in_words(connect, broker):
    with pytest.raises(ClientError, match="does not support transactions"):
        connect(broker.url, transactions=True).call("transaction")
