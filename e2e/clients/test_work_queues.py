"""Delays, retries and dead letters."""

import pytest
from waiting import now_ms, until

HOUR_MS = 3_600_000


@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_a_delayed_message_waits_for_its_time_and_holds_no_other_up(client, topic, kind):
    consumer, producer = client.consumer(topic, type=kind), client.producer(topic)
    producer.send("in an hour", deliver_after_ms=HOUR_MS)
    producer.send("now")
    due = now_ms() + 700
    producer.send("soon", deliver_at=due)
    assert consumer.values(2) == ["now", "soon"]
    assert now_ms() >= due
    assert consumer.values_to_end(producer) == []


def test_an_exclusive_subscription_ignores_delays(client, topic):
    consumer = client.consumer(topic)
    client.producer(topic).send("in an hour", deliver_after_ms=HOUR_MS)
    assert consumer.values(1) == ["in an hour"]


def test_a_message_refused_too_often_moves_to_the_dead_letter_topic(client, broker, topic):
    policy = {"after": 2, "topic": f"{topic}-dead", "subscription": "inspect"}
    consumer = client.consumer(topic, type="Shared", nack_delay_ms=100, dead_letter=policy)
    client.producer(topic).send("poison", key="k", properties={"a": "1"})
    for count in range(3):
        message = consumer.receive()
        assert message.redeliveries == count
        consumer.nack(message)
    until(lambda: broker.subscription(topic)["msgBacklog"] == 0, "the move")
    # This starts at the latest message unless the policy's subscription was made in time.
    dead = client.consumer(f"{topic}-dead", subscription="inspect").receive()
    assert (dead.value, dead.properties["a"]) == ("poison", "1")


@pytest.mark.needs("retry topics")
def test_a_message_goes_round_the_retry_topic_and_then_to_the_dead_letter_topic(client, topic):
    policy = {"after": 2, "topic": f"{topic}-dead", "subscription": "inspect"}
    consumer = client.consumer(topic, type="Shared", start="Earliest", retry=True, dead_letter=policy)
    client.producer(topic).send("poison")
    message = consumer.receive()
    for attempt in "12":
        due = now_ms() + 300
        consumer.retry_later(message, 300)
        message = consumer.receive()
        assert (message.topic, message.properties["RECONSUMETIMES"]) == (f"{topic}-sub-RETRY", attempt)
        assert now_ms() >= due
    consumer.retry_later(message, 300)
    dead = client.consumer(f"{topic}-dead", subscription="inspect").receive()
    assert (dead.value, dead.properties["REAL_TOPIC"]) == ("poison", topic)
