"""Compressed, chunked and encrypted payloads, which reach any library as the producer framed them."""

import random
import zlib

import pytest
from client import gather, numbered, values
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from process import ClientError
from waiting import until

MAX_MESSAGE_BYTES = 5 << 20


def noise(size):
    return random.randbytes(size // 2).hex()


def digests(texts):
    """A failed comparison of the texts themselves would take pytest minutes to explain."""
    return [(len(text), zlib.crc32(text.encode())) for text in texts]


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    folder, pem = tmp_path_factory.mktemp("keys"), serialization.Encoding.PEM
    key = rsa.generate_private_key(65537, 2048)
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    (folder / "private").write_bytes(private)
    (folder / "public").write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return {name: str(folder / name) for name in ("private", "public")}


@pytest.mark.parametrize("compression", ["LZ4", "ZLIB", "ZSTD", "SNAPPY"])
def test_compressed_messages_are_stored_small_and_arrive_whole(client, broker, topic, compression):
    consumer, sent = client.consumer(topic), [value * 2000 for value in numbered(6)]
    client.producer(topic, compression=compression).send_all(sent[:3])
    client.producer(topic, compression=compression, batch=3).send_all(sent[3:])
    assert consumer.values(6) == sent
    assert 0 < broker.rest("GET", f"{topic}/stats")["storageSize"] < len("".join(sent)) / 5


def test_what_a_library_writes_the_python_client_reads_and_the_reverse(client, connect_with, topic):
    peers = [client, connect_with("python")]
    for peer in peers:
        peer.producer(topic, compression="ZSTD", batch=4).send_all(numbered(6))
    assert [peer.reader(topic).read_all() for peer in peers] == [numbered(6) * 2] * 2


def test_a_message_near_the_size_limit_passes_and_a_larger_one_is_refused(client, topic):
    consumer, producer, large = client.consumer(topic), client.producer(topic), noise(MAX_MESSAGE_BYTES - 1000)
    with pytest.raises(ClientError, match="MessageTooBig|InvalidMessage"):
        producer.send(noise(MAX_MESSAGE_BYTES + 1000))
    producer.send(large)
    assert digests(consumer.values_to_end(producer)) == digests([large])


@pytest.mark.parametrize("deduplication", [False, True], ids=["plain", "deduplicated"])
def test_a_chunked_message_arrives_whole_and_one_ack_covers_it(client, broker, namespace, topic, deduplication):
    broker.rest("POST", f"namespaces/{namespace}/deduplication", deduplication)
    consumer, sent = client.consumer(topic), [noise(2 * MAX_MESSAGE_BYTES + 1000), "small"]
    client.producer(topic, chunking=True).send_all(sent)
    assert broker.subscription(topic)["msgBacklog"] == 4
    messages = consumer.take(2)
    assert digests(values(messages)) == digests(sent)
    consumer.ack(*messages)
    until(lambda: broker.subscription(topic)["msgBacklog"] == 0, "every chunk's ack")


@pytest.mark.needs("chunks on Shared subscriptions")
def test_shared_consumers_each_get_all_the_chunks_of_a_message(client, topic):
    consumers = [client.consumer(topic, type="Shared") for _ in range(2)]
    sent = [noise(MAX_MESSAGE_BYTES + 1000) for _ in range(2)]
    client.producer(topic, chunking=True).send_all(sent)
    assert sorted(digests(values(sum(gather(consumers, 2), [])))) == sorted(digests(sent))


@pytest.mark.parametrize("options", [{}, {"batch": 3, "compression": "LZ4"}], ids=["single", "batched"])
def test_encrypted_messages_reach_a_key_holder_and_are_never_stored_in_clear(connect, own_broker, keys, options):
    client, topic = connect(own_broker.url), "secrets"
    consumer, secrets = client.consumer(topic, keys=keys), [noise(32) for _ in range(5)]
    producer, clear = client.producer(topic, keys=keys, **options), noise(32)
    producer.send_all(secrets)
    client.producer(topic).send(clear)
    assert consumer.values(6) == [*secrets, clear]
    assert own_broker.stored([*secrets, clear]) == {clear}
