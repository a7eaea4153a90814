import pytest
from waiting import until

# An empty value deletes its key. The last message is one such, so that the last id is not the log's.
UPDATES = [("a", "a1"), ("b", "b1"), ("c", "c1"), ("a", "a2"), ("d", "d1"), ("b", "b2"), ("c", "")]


def update(producer, updates):
    producer.send_messages({"key": key, "value": value} for key, value in updates)


def compact(broker, topic):
    broker.rest("PUT", f"{topic}/compaction")
    until(lambda: broker.rest("GET", f"{topic}/compaction")["status"] == "SUCCESS", "compaction")


@pytest.mark.parametrize(
    "options",
    [{}, {"batch": 4}, *({"batch": 4, "compression": name} for name in ("LZ4", "ZLIB", "ZSTD", "SNAPPY"))],
    ids=["single", "batched", "LZ4", "ZLIB", "ZSTD", "SNAPPY"],
)
def test_a_compacted_read_gives_the_last_value_of_each_key(client, broker, topic, options):
    update(client.producer(topic, **options), UPDATES)
    compact(broker, topic)
    reader = client.reader(topic, compacted=True)
    messages = [reader.receive() for _ in iter(reader.has_next, False)]
    assert [(m.key, m.value) for m in messages if m.key] == [("a", "a2"), ("d", "d1"), ("b", "b2")]


@pytest.mark.needs("skipping of what compaction removed from a batch")
def test_a_compacted_batch_shows_no_trace_of_what_it_lost(client, broker, topic):
    update(client.producer(topic, batch=4), UPDATES)
    compact(broker, topic)
    assert client.reader(topic, compacted=True).read_all() == ["a2", "d1", "b2"]


def test_compaction_leaves_newer_messages_and_other_readers_alone(client, broker, topic):
    producer = client.producer(topic)
    update(producer, UPDATES[:4])
    compact(broker, topic)
    update(producer, [("a", "a3")])
    assert client.reader(topic).read_all() == ["a1", "b1", "c1", "a2", "a3"]
    assert client.consumer(topic, start="Earliest", compacted=True).values_to_end(producer) == ["b1", "c1", "a2", "a3"]


@pytest.mark.needs("table views")
@pytest.mark.parametrize("is_compacted", [False, True], ids=["raw", "compacted"])
def test_a_table_view_loads_the_current_values_and_follows_changes(client, broker, topic, is_compacted):
    producer = client.producer(topic)
    update(producer, UPDATES[:-1])
    if is_compacted:
        compact(broker, topic)
    table = client.table(topic)
    assert table.entries() == {"a": "a2", "b": "b2", "c": "c1", "d": "d1"}
    update(producer, [("a", "a3"), ("e", "e1")])
    until(lambda: table.entries() == {"a": "a3", "b": "b2", "c": "c1", "d": "d1", "e": "e1"}, "the table to follow")
