"""Who gets which message, for each subscription type."""

import mmh3
import pytest
from client import gather, numbered, values
from process import ClientError
from waiting import now_ms, until


def keyed(count, keys):
    return [{"value": value, "key": f"key-{index % keys}"} for index, value in enumerate(numbered(count))]


def wait_for_permits(broker, topic, count):
    """A consumer asks for messages only after it has subscribed, and gets no share until it has."""
    until(
        lambda: sum(consumer["availablePermits"] > 0 for consumer in broker.subscription(topic)["consumers"]) == count,
        f"{count} consumers to ask for messages",
    )


@pytest.mark.parametrize("batching", [{}, {"batch": 7}], ids=["single", "batched"])
def test_messages_arrive_in_order_with_the_ids_of_their_receipts(client, topic, batching):
    consumer = client.consumer(topic, queue=10)
    ids = client.producer(topic, **batching).send_all(numbered(50))
    messages = consumer.take(50)
    assert values(messages) == numbered(50)
    assert [message.id for message in messages] == ids == sorted(set(ids))


def test_a_message_keeps_its_metadata(client, topic):
    consumer, before = client.consumer(topic), now_ms()
    client.producer(topic, name="till").send("żółw 🐢", key="k", properties={"a": "1", "b": ""}, event_time=1234)
    message = consumer.receive()
    assert (message.value, message.key, message.properties) == ("żółw 🐢", "k", {"a": "1", "b": ""})
    assert (message.topic, message.producer, message.event_time) == (topic, "till", 1234)
    assert before <= message.publish_time <= now_ms()


def test_each_subscription_gets_every_message_from_its_initial_position(client, topic):
    producer = client.producer(topic)
    producer.send("before")
    earliest = client.consumer(topic, subscription="earliest", start="Earliest")
    latest = client.consumer(topic, subscription="latest")
    producer.send("after")
    assert earliest.values(2) == ["before", "after"]
    assert latest.values(1) == ["after"]


def test_an_exclusive_subscription_takes_a_second_consumer_only_once_the_first_has_gone(client, connect, topic):
    first, rival = client.consumer(topic), connect()
    client.producer(topic).send("unacked")
    first.receive()
    with pytest.raises(ClientError, match="ConsumerBusy"):
        rival.consumer(topic)
    first.close()
    assert rival.consumer(topic).values(1) == ["unacked"]


def test_a_subscription_has_one_type_at_a_time(client, topic):
    shared = client.consumer(topic, type="Shared")
    with pytest.raises(ClientError, match="ConsumerBusy"):
        client.consumer(topic, type="Failover")
    shared.close()
    assert client.consumer(topic, type="Failover").values_to_end(client.producer(topic)) == []


def test_a_failover_standby_takes_over_what_was_not_acknowledged(client, topic):
    active, standby = (client.consumer(topic, type="Failover", name=name) for name in "ab")
    producer = client.producer(topic)
    producer.send_all(numbered(6))
    active.ack(*active.take(6)[:2])
    assert standby.poll() is None
    active.close()
    assert standby.values_to_end(producer) == numbered(6, 2)


def test_failover_deals_partitions_out_by_consumer_name(client, broker, topic):
    broker.rest("PUT", f"{topic}/partitions", 4)
    b, a = (client.consumer(topic, type="Failover", name=name) for name in "ba")
    for index in range(4):
        client.producer(f"{topic}-partition-{index}").send(str(index))
    assert [sorted(values(share)) for share in gather([a, b], 4)] == [["0", "2"], ["1", "3"]]


@pytest.mark.needs("consumer priorities")
def test_failover_gives_every_partition_to_the_best_priority(client, broker, topic):
    broker.rest("PUT", f"{topic}/partitions", 2)
    low = client.consumer(topic, type="Failover", name="a", priority=1)
    high = client.consumer(topic, type="Failover", name="b", priority=0)
    client.producer(topic).send_all(numbered(10))
    assert [len(share) for share in gather([low, high], 10)] == [0, 10]


def test_shared_consumers_take_turns(client, broker, topic):
    consumers = [client.consumer(topic, type="Shared") for _ in range(3)]
    wait_for_permits(broker, topic, 3)
    client.producer(topic).send_all(numbered(30))
    shares = [values(share) for share in gather(consumers, 30)]
    assert [len(share) for share in shares] == [10, 10, 10]
    assert sorted(sum(shares, [])) == numbered(30)


def test_what_a_shared_consumer_leaves_unacknowledged_goes_to_another(client, topic):
    leaver, producer = client.consumer(topic, type="Shared"), client.producer(topic)
    producer.send_all(numbered(5))
    held = leaver.take(5)
    stayer = client.consumer(topic, type="Shared")
    leaver.ack(held[1], held[3])
    leaver.close()
    assert stayer.values_to_end(producer) == values(held[::2])


@pytest.mark.needs("consumer priorities")
def test_a_lower_shared_priority_gets_only_the_overflow(client, broker, topic):
    low = client.consumer(topic, type="Shared", priority=1)
    high = client.consumer(topic, type="Shared", priority=0, queue=5)
    wait_for_permits(broker, topic, 2)
    client.producer(topic).send_all(numbered(8))
    assert low.values(3) == numbered(8, 5)
    assert high.values(5) == numbered(5)


@pytest.mark.parametrize("queue", [0, 1, 5])
def test_a_busy_consumer_holds_no_more_jobs_than_its_receiver_queue(client, broker, topic, queue):
    busy = client.consumer(topic, type="Shared", name="busy", queue=queue)
    client.producer(topic).send_all(numbered(20))
    until(lambda: broker.consumers(topic)["busy"]["unackedMessages"] == queue, "its queue to fill")
    assert client.consumer(topic, type="Shared", queue=queue).values(20 - queue) == numbered(20, queue)
    assert busy.values(queue) == numbered(queue)


@pytest.mark.parametrize("batching", [{}, {"batch": 10, "batch_by_key": True}], ids=["single", "batched"])
def test_key_shared_keeps_each_key_with_one_consumer_and_in_order(client, topic, batching):
    consumers = [client.consumer(topic, type="Key_Shared") for _ in range(3)]
    sent = keyed(180, keys=60)
    client.producer(topic, **batching).send_messages(sent)
    for share in gather(consumers, 180):
        assert share
        for key in {message.key for message in share}:
            assert [m.value for m in share if m.key == key] == [m["value"] for m in sent if m["key"] == key]


def test_key_shared_hands_the_keys_of_a_leaver_on_in_order(client, topic):
    leaver, stayer = (client.consumer(topic, type="Key_Shared") for _ in range(2))
    sent = keyed(90, keys=30)
    client.producer(topic).send_messages(sent)
    leaver.receive()
    leaver.close()
    [got] = gather([stayer], 90)
    by_key = sorted(got, key=lambda message: message.key)
    assert values(by_key) == [message["value"] for message in sorted(sent, key=lambda message: message["key"])]


@pytest.mark.parametrize("field", ["key", "ordering_key"])
def test_sticky_ranges_split_keys_by_their_murmur3_hash(client, topic, field):
    ranges = [(0, 19_999), (20_000, 65_535)]
    consumers = [client.consumer(topic, type="Key_Shared", ranges=[ends]) for ends in ranges]
    keys = numbered(40)
    client.producer(topic).send_messages({"value": key, "key": "outranked", field: key} for key in keys)
    expected = [[key for key in keys if low <= mmh3.hash(key) % 65_536 <= high] for low, high in ranges]
    assert [values(share) for share in gather(consumers, 40)] == expected


def test_overlapping_sticky_ranges_are_refused(client, topic):
    client.consumer(topic, type="Key_Shared", ranges=[(0, 100)])
    with pytest.raises(ClientError, match="ConsumerAssign"):
        client.consumer(topic, type="Key_Shared", ranges=[(100, 200)])


def test_unsubscribing_drops_the_backlog(client, broker, topic):
    consumer, producer = client.consumer(topic), client.producer(topic)
    producer.send("dropped")
    consumer.unsubscribe()
    assert broker.rest("GET", f"{topic}/subscriptions") == []
    assert client.consumer(topic).values_to_end(producer) == []


def test_a_subscription_that_others_use_cannot_be_unsubscribed(client, topic):
    first, second = (client.consumer(topic, type="Shared") for _ in range(2))
    with pytest.raises(ClientError, match="ConsumerBusy"):
        first.unsubscribe()
    first.close()
    assert second.values_to_end(client.producer(topic)) == []
