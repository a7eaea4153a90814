import pytest
from process import ClientError

NAME, AGE = {"name": "name", "type": "string"}, {"name": "age", "type": "int"}
CITY = {"name": "city", "type": "string"}
ADA = {"name": "Ada", "age": 36}


def record(*fields, kind="AVRO"):
    return {"type": kind, "definition": {"type": "record", "name": "Person", "fields": fields}}


V1, V2 = record(NAME, AGE), record(NAME, AGE, {**CITY, "default": "unknown"})
NEEDS_CITY = record(NAME, AGE, CITY)


def pair(encoding):
    return {"type": "KEY_VALUE", "key": {"type": "STRING"}, "value": V1, "encoding": encoding}


def case(schema, value, needs=None, name=None):
    return pytest.param(schema, value, id=name or schema["type"], marks=[pytest.mark.needs(needs)] if needs else [])


def versions(broker, namespace):
    return broker.rest("GET", f"schemas/{namespace}/t/schemas")["getSchemaResponses"]


@pytest.mark.parametrize(
    "schema, value",
    [
        case({"type": "STRING"}, "żółw"),
        case({"type": "BOOLEAN"}, True, "numeric and boolean codecs"),
        case({"type": "INT64"}, 1 << 40, "numeric and boolean codecs"),
        case({"type": "DOUBLE"}, 0.25, "numeric and boolean codecs"),
        case(V1, ADA),
        case(record(NAME, AGE, kind="JSON"), ADA),
        case({"type": "PROTOBUF"}, 90, "Protobuf schemas of the Avro kind"),
        case({"type": "PROTOBUF_NATIVE"}, 90, "ProtobufNative schemas"),
        case(pair("INLINE"), ["k", ADA], "key-value schemas", "KEY_VALUE-inline"),
        case(pair("SEPARATED"), ["k", ADA], "key-value schemas", "KEY_VALUE-separated"),
    ],
)
def test_a_schema_is_registered_once_and_its_values_arrive(client, broker, namespace, topic, schema, value):
    consumer = client.consumer(topic, schema=schema)
    client.producer(topic, schema).send(value)
    client.producer(topic, schema, batch=2).send_all([value, value])
    assert consumer.values(3) == [value] * 3
    assert [version["type"] for version in versions(broker, namespace)] == [schema["type"]]


def test_a_schema_of_another_type_is_refused(client, topic):
    client.producer(topic, V1)
    for attach in (client.producer, client.consumer):
        with pytest.raises(ClientError, match="IncompatibleSchema"):
            attach(topic, schema={"type": "STRING"})


def test_a_new_field_needs_a_default(client, broker, namespace, topic):
    client.producer(topic, V1)
    with pytest.raises(ClientError, match="IncompatibleSchema"):
        client.producer(topic, NEEDS_CITY)
    client.producer(topic, V2)
    assert len(versions(broker, namespace)) == 2


@pytest.mark.parametrize(
    "strategy, allowed, refused", [("FORWARD", NEEDS_CITY, record(NAME)), ("BACKWARD", record(NAME), NEEDS_CITY)]
)
def test_the_strategy_decides_which_changes_pass(client, broker, namespace, topic, strategy, allowed, refused):
    broker.rest("PUT", f"namespaces/{namespace}/schemaCompatibilityStrategy", strategy)
    client.producer(topic, V1)
    with pytest.raises(ClientError, match="IncompatibleSchema"):
        client.producer(topic, refused)
    client.producer(topic, allowed)
    assert len(versions(broker, namespace)) == 2


@pytest.mark.needs("decoding by the writer's schema")
@pytest.mark.parametrize("url", ["url", "http_url"])
def test_old_and_new_consumers_read_both_versions(connect, broker, topic, url):
    client = connect(getattr(broker, url))
    client.producer(topic, V1).send(ADA)
    client.producer(topic, V2).send({**ADA, "city": "London"})
    old = client.consumer(topic, subscription="old", schema=V1, start="Earliest")
    new = client.consumer(topic, subscription="new", schema=V2, start="Earliest")
    assert old.values(2) == [ADA, ADA]
    assert new.values(2) == [{**ADA, "city": "unknown"}, {**ADA, "city": "London"}]


@pytest.mark.needs("decoding without a schema of its own")
def test_a_consumer_without_a_schema_gets_each_writers_from_the_broker(client, connect_with, topic):
    client.producer(topic, V1).send(ADA)
    connect_with("python").producer(topic, V2).send({**ADA, "city": "London"})
    consumer = client.consumer(topic, schema={"type": "AUTO"}, start="Earliest")
    assert consumer.values(2) == [ADA, {**ADA, "city": "London"}]


def test_a_producer_without_a_schema_is_refused_only_where_one_is_enforced(client, broker, namespace, topic):
    client.producer(topic, V1)
    client.producer(topic).send("raw")
    broker.rest("POST", f"namespaces/{namespace}/schemaValidationEnforced", True)
    with pytest.raises(ClientError, match="IncompatibleSchema"):
        client.producer(topic)


def test_without_auto_update_only_known_schemas_pass(client, broker, namespace, topic):
    client.producer(topic, V1)
    broker.rest("POST", f"namespaces/{namespace}/isAllowAutoUpdateSchema", False)
    with pytest.raises(ClientError, match="IncompatibleSchema"):
        client.producer(topic, V2)
    client.producer(topic, V1).send(ADA)
