"""The limits on connections, headers and bodies, against real gateways."""

import gzip
import http.client
import json
import resource
import socket
import struct
from contextlib import ExitStack, closing

import pytest

from ..lending import ROW
from ..support import Gateway, eventually, need, write_service
from .launchers import certificate, python_after
from .test_requests import BODY, HEAD, LENGTH, ROUTE, UPGRADE, exchange

LIMIT = 32 << 10
CHAMPION = 'champion: {model: "plain:1", threshold: %s}'


def statuses(replies):
    return [int(part[:3]) for part in replies.split(b"HTTP/1.1 ")[1:]]


def connect(gateway, stack):
    return stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), timeout=30))


@pytest.fixture
def sockets():
    """Closes the test's connections, for which this process needs enough files too."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    need(hard == resource.RLIM_INFINITY or hard >= 5000, "a hard limit of 5,000 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (5000, hard))
    with ExitStack() as stack:
        yield stack
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def assert_works_in_full(gateway):
    """On the client's one connection: a reload, the journal, and a child process that starts only now."""
    write_service(gateway.project, "loans", CHAMPION % 0.7)
    eventually(lambda: gateway.predict("loans", ROW, id="a").json()["threshold"] == 0.7)
    assert gateway.label("loans", {"a": "1"}).status_code == 200
    assert gateway.client.get("/readyz").status_code == 200


@pytest.fixture(scope="module")
def limited(new_project):
    """One worker under plain `bentoml serve`, with the usual soft limit of 1,024 open files."""
    write_service(project := new_project(), "loans", CHAMPION % 0.5)
    env = {"BENTOML_HOME": str(project / "home"), "BENTOML_DO_NOT_TRACK": "true"}
    command = ("bentoml", "serve", "shadowserve.services.bento:Gateway")
    with Gateway(project, command=command, python=python_after(project, "ulimit -Sn 1024"), env=env) as running:
        yield running


def test_4096_connections_are_held_under_a_soft_limit_of_1024_files(limited, sockets):
    assert limited.predict("loans", ROW).status_code == 200  # on one of the connections
    held = [connect(limited, sockets) for _ in range(4095)]
    further = [connect(limited, sockets) for _ in range(300)]
    assert [statuses(connection.recv(1000)) for connection in further] == [[503]] * 300
    for connection in held:
        connection.sendall(HEAD + LENGTH + BODY)
    assert [statuses(connection.recv(1000)) for connection in held] == [[200]] * 4095
    assert_works_in_full(limited)


def test_under_a_low_hard_limit_a_burst_is_refused_and_the_worker_keeps_its_files(project, sockets):
    write_service(project, "loans", CHAMPION % 0.5)
    context, python = certificate(project), python_after(project, "ulimit -n 512")
    with Gateway(project, "--tls-cert=cert.pem", "--tls-key=key.pem", python=python, verify=context) as gateway:

        def new_caller():
            with closing(http.client.HTTPSConnection("127.0.0.1", gateway.port, context=context)) as caller:
                caller.request("POST", ROUTE, BODY)
                return caller.getresponse().status

        for _ in range(1500):
            connect(gateway, sockets)  # none begins its handshake
        assert new_caller() == 503
        assert_works_in_full(gateway)
        assert gateway.metric("requests_total", status="503") == 1502 - 256
        sockets.close()
        eventually(lambda: new_caller() == 200)
    events = {(line := json.loads(text))["event"]: line for text in gateway.log.read_text().splitlines()[1:]}
    assert events["refusing connections"]["limit"] == 256
    assert events["connection limit lowered; raise the hard limit on open files"]["needed"] == 4352
    assert "Too many open files" not in gateway.log.read_text()


CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"


def padded(size, before, after):
    return before + b"a" * (size - len(before) - len(after)) + after


def many_headers(size):
    return padded(size, HEAD + b"X: y\r\n" * 5000 + b"X: ", b"\r\n" + LENGTH) + BODY


def with_extension(size):
    padding = padded(size - len(HEAD + CHUNKED), b";x=", b"")
    return HEAD + CHUNKED + b"%x%s\r\n%s\r\n0\r\n\r\n" % (len(BODY), padding, BODY)


def with_trailer(size):
    trailer = padded(size - len(HEAD + CHUNKED), b"X: ", b"\r\n")
    return HEAD + CHUNKED + b"%x\r\n%s\r\n0\r\n%s\r\n" % (len(BODY), BODY, trailer)


REQUESTS = {
    "one header": lambda size: padded(size, HEAD + b"X: ", b"\r\n" + LENGTH) + BODY,
    "address": lambda size: padded(size, f"POST {ROUTE}?".encode(), b" HTTP/1.1\r\n" + LENGTH) + BODY,
    "upgrade": lambda size: padded(size, HEAD + UPGRADE + b"X: ", b"\r\n" + LENGTH) + BODY,
    "many headers": many_headers,
    "extension": with_extension,
    "trailer": with_trailer,
}


@pytest.mark.parametrize("make", REQUESTS.values(), ids=REQUESTS)
def test_the_limit_on_headers_is_exact_however_the_bytes_arrive(limited, make):
    small = HEAD + LENGTH + BODY
    for size, expected in ((LIMIT, [200, 200]), (LIMIT + 1, [431]), (200_000, [431])):
        sent = make(size)
        cut = sent.rindex(b"\r\n\r\n") + 2
        assert statuses(exchange(limited, small + sent + small)) == [200, *expected]
        assert statuses(exchange(limited, sent[:20_000], sent[20_000:cut], sent[cut:] + small)) == expected


def test_a_body_and_the_framing_of_its_chunks_are_not_headers(limited):
    body = BODY + b"\r\n" * 30_000
    chunks = b"".join(b"2\r\n%s\r\n" % body[at : at + 2].ljust(2) for at in range(0, len(body), 2))
    whole = b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    requests = [HEAD + whole, HEAD + UPGRADE + whole, HEAD + CHUNKED + chunks + b"0\r\n\r\n"]
    requests += [HEAD + UPGRADE + LENGTH + BODY] * 600
    assert statuses(exchange(limited, b"".join(requests))) == [200] * 603


def test_bodies_count_as_decompressed_for_as_long_as_they_wait(limited, sockets):
    bodies = {b"labels": b'{"labels": []}', b"predict": BODY}
    packed = {route: gzip.compress(body.ljust(8_000_000), 1) for route, body in bodies.items()}

    def send(route):
        head = b"POST /v1/endpoints/loans/%s HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n"
        (connection := connect(limited, sockets)).sendall(head % (route, len(packed[route])) + packed[route])
        return connection

    assert limited.label("loans", {}).status_code == 200
    (labeller,) = limited.processes("labelling:serve")
    labeller.suspend()
    try:
        waiting = [send(b"labels") for _ in range(16)]  # a 17th would pass 128 MB
        assert [statuses(send(route).recv(1000)) for route in packed] == [[503], [503]]
        for connection in waiting:  # with a reset, so that the gateway closes its end too
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()
        assert limited.predict("loans", ROW).status_code == 200
        assert statuses(send(b"predict").recv(1000)) == [503]
    finally:
        labeller.resume()
    assert limited.label("loans", {}).status_code == 200  # after those in the queue
    again = [send(b"predict") for _ in range(16)]
    assert [statuses(connection.recv(1000)) for connection in again] == [[200]] * 16
