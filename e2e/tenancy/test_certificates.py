"""Certificates change under traffic from Pulsar's official client, with no restart."""

import socket
import ssl
import time
from urllib.parse import urlsplit

import pytest
from cluster import BROKER_NAMESPACE, eventually
from messages import Sender, connect, receive
from shop import openssl

pytestmark = pytest.mark.lab  # they dial Services by name


def served(url, bundle):
    """The listener's certificate, if `bundle` vouches for it under the URL's host name."""
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=10) as plain:
        try:
            with ssl.create_default_context(cadata=bundle).wrap_socket(plain, server_hostname=address.hostname) as tls:
                return tls.getpeercert(binary_form=True)
        except ssl.SSLCertVerificationError:
            return None


def test_the_ca_and_the_certificate_are_replaced_under_traffic_and_no_send_fails(cluster, shop):
    topic = "persistent://shop/orders/rotation"
    url, old = shop.connection()["PULSAR_SERVICE_URL"], shop.connection()["ca.crt"]
    owner, broker, first_certificate = shop.owner(), shop.broker(), served(url, old)
    assert first_certificate

    stages, newcomers, bundle = [], [], old
    with Sender(url, topic, "steady", **shop.options(owner)) as steady:
        shop.edit_region(certificateAuthority={"generation": 2, "overlap": "10s"})
        deadline = time.monotonic() + 120
        while stages[-1:] != [(1, "new")]:
            assert time.monotonic() < deadline, stages
            # One connection would never shake hands again. So new clients come too, each a step behind the ConfigMap.
            stale, bundle = bundle, shop.connection()["ca.crt"]
            assert served(url, stale), stages
            with connect(url, **shop.options(owner, stale)) as client:
                newcomers.append(f"newcomer-{len(newcomers)}")
                client.create_producer(topic).send(newcomers[-1].encode())
            stage = (bundle.count("BEGIN CERTIFICATE"), "old" if served(url, old) else "new")
            stages += [stage] * (stages[-1:] != [stage])
            steady.advance(10)

    assert stages[-3:] == [(2, "old"), (2, "new"), (1, "new")]
    assert old not in bundle and served(url, bundle) not in (None, first_certificate)
    assert shop.broker() == broker
    sent = steady.receipted + newcomers
    assert sorted(receive(url, topic, len(sent), **shop.options(owner))) == sorted(sent)
    print(f"{len(steady.receipted)} sends on one connection, and {len(newcomers)} on new ones")


def test_a_named_secret_is_awaited_served_and_renewed_in_place(cluster, shop, tmp_path):
    host = f"main-outer.{BROKER_NAMESPACE}.svc.cluster.local"
    url = f"pulsar+ssl://{host}:6651"
    openssl(tmp_path, "req -x509 -subj /CN=corp -noenc -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign")
    authority = (tmp_path / "ca.crt").read_text()

    def issue():
        openssl(
            tmp_path,
            "req -x509 -CA ca.crt -CAkey ca.key -subj /CN=mq -noenc -keyout tls.key -out tls.crt "
            f"-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{host}",
        )
        files = {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")}
        metadata = {"name": "corp", "namespace": BROKER_NAMESPACE}
        cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files})
        return ssl.PEM_cert_to_DER_cert(files["tls.crt"])

    def serves(certificate):
        try:
            assert served(url, authority) == certificate
        except OSError as error:  # the Service may have no route yet
            raise AssertionError(error) from error

    broker = shop.broker()
    shop.edit_region(listeners=[{"name": "apps"}, {"name": "outer", "tls": {"secretRef": {"name": "corp"}}}])
    cluster.wait_reason(shop.region, "SecretMissing")
    assert shop.broker() == broker

    first = issue()
    cluster.wait_ready(shop.region)
    eventually(lambda: serves(first))
    assert authority in shop.connection()["ca.crt"]

    broker = shop.broker()
    with Sender(url, "persistent://shop/orders/named", "steady", **shop.options(shop.owner())) as steady:
        second = issue()
        eventually(lambda: serves(second))
        steady.advance()
    assert shop.broker() == broker
