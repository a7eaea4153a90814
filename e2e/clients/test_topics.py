"""Names, partitions, several topics at once, non-persistent topics, and lookups over HTTP."""

import pytest
from client import gather, numbered, values
from process import ClientError
from traffic import Traffic
from waiting import until

# The C++ library looks for new topics and partitions once a minute, and its wrappers cannot change that.
DISCOVERY_SECONDS = 90


def test_short_names_mean_persistent_topics(client, library, namespace, topic):
    client.producer(f"{namespace}/t").send("in a namespace")
    client.producer(f"short-{library}").send("in the default")
    assert client.reader(topic).read_all() == ["in a namespace"]
    assert client.reader(f"persistent://public/default/short-{library}").read_all() == ["in the default"]


def test_a_topic_in_an_unknown_namespace_is_refused(client):
    with pytest.raises(ClientError, match="TopicNotFound|TopicDoesNotExist"):
        client.producer("persistent://public/nowhere/t")


def test_without_auto_creation_a_missing_topic_is_refused(client, broker, namespace, topic):
    broker.rest("POST", f"namespaces/{namespace}/autoTopicCreation", {"allowAutoTopicCreation": False})
    for attach in (client.producer, client.consumer):
        with pytest.raises(ClientError, match="TopicNotFound|TopicDoesNotExist"):
            attach(topic)
    assert broker.rest("GET", f"persistent/{namespace}") == []


def test_auto_creation_can_make_partitioned_topics(client, broker, namespace, topic):
    policy = {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 2}
    broker.rest("POST", f"namespaces/{namespace}/autoTopicCreation", policy)
    client.producer(topic).send("first")
    assert client.partitions(topic) == [f"{topic}-partition-0", f"{topic}-partition-1"]


def test_a_partitioned_topic_keeps_each_key_in_one_partition_and_in_order(client, broker, topic):
    broker.rest("PUT", f"{topic}/partitions", 3)
    consumer = client.consumer(topic)
    client.producer(topic).send_messages({"value": value, "key": value[-1]} for value in numbered(60))
    [got] = gather([consumer], 60)
    assert {message.topic for message in got} == set(client.partitions(topic))
    assert len({(message.key, message.topic) for message in got}) == 10
    assert values(sorted(got, key=lambda message: message.key)) == sorted(numbered(60), key=lambda value: value[-1])


@pytest.mark.full("python", "node")
def test_partitions_added_under_traffic_are_used_and_nothing_is_lost(client, broker, topic):
    broker.rest("PUT", f"{topic}/partitions", 2)
    consumer, got = client.consumer(topic), []

    def partitions_heard():
        got.extend(iter(consumer.poll, None))
        return len({message.topic for message in got})

    with Traffic(client.producer(topic), pause=0.1) as traffic:
        until(lambda: partitions_heard() == 2, "traffic")
        broker.rest("POST", f"{topic}/partitions", 4)
        until(lambda: partitions_heard() == 4, "traffic on the new partitions", DISCOVERY_SECONDS)
    got += consumer.take(len(traffic.sent) - len(got))
    assert sorted(values(got)) == traffic.sent


def test_one_consumer_can_take_several_topics(client, broker, topic):
    broker.rest("PUT", f"{topic}-b/partitions", 2)
    consumer = client.consumer(f"{topic}-a", f"{topic}-b")
    client.producer(f"{topic}-a").send("a")
    client.producer(f"{topic}-b").send_all(["b1", "b2"])
    assert sorted(values(*gather([consumer], 3))) == ["a", "b1", "b2"]
    until(lambda: broker.subscription(f"{topic}-a")["msgBacklog"] == 0, "the ack to reach its own topic")


@pytest.mark.parametrize("url", ["url", "http_url"])
def test_a_pattern_subscribes_to_the_topics_that_match(connect, broker, topic, url):
    client = connect(getattr(broker, url))
    broker.rest("PUT", f"{topic}-in-b/partitions", 2)
    for name in ("in-a", "in-b", "out"):
        client.producer(f"{topic}-{name}").send(name)
    assert sorted(client.consumer(pattern=f"{topic}-in-.*", start="Earliest").values(2)) == ["in-a", "in-b"]
    assert broker.rest("GET", f"{topic}-out/subscriptions") == []


@pytest.mark.full("python", "node")
def test_a_pattern_picks_up_a_new_topic(client, topic):
    client.producer(f"{topic}-old")
    consumer = client.consumer(pattern=f"{topic}-.*", start="Earliest")
    client.producer(f"{topic}-new").send("found")
    until(lambda: (message := consumer.poll(200)) and message.value == "found", "the new topic", DISCOVERY_SECONDS)


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_a_non_persistent_topic_reaches_only_those_who_are_there(client, broker, namespace, kind):
    topic = f"non-persistent://{namespace}/t"
    producer = client.producer(topic)
    producer.send("unheard")
    consumer = client.consumer(topic, type=kind, name="c", start="Earliest")
    until(lambda: broker.consumers(topic)["c"]["availablePermits"] > 0, "the consumer to ask for messages")
    producer.send_all(numbered(10))
    assert consumer.values_to_end(producer) == numbered(10)


def test_an_http_service_url_works_for_partitions_and_schemas(connect, broker, topic):
    client, schema = connect(broker.http_url), {"type": "STRING"}
    broker.rest("PUT", f"{topic}/partitions", 2)
    consumer = client.consumer(topic, schema=schema)
    client.producer(topic, schema).send_all(numbered(4))
    assert sorted(consumer.values(4)) == numbered(4)
    assert len(client.partitions(topic)) == 2


def test_expired_messages_are_not_delivered(client, broker, namespace, topic):
    client.consumer(topic).close()
    producer = client.producer(topic)
    producer.send_all(numbered(3))
    broker.rest("POST", f"namespaces/{namespace}/messageTTL", 1)
    until(lambda: broker.subscription(topic)["msgBacklog"] == 0, "expiry")
    broker.rest("DELETE", f"namespaces/{namespace}/messageTTL")
    assert client.consumer(topic).values_to_end(producer) == []
