import socket

from headway.engines.dask import addresses


def test_a_connection_sends_small_writes_at_once():
    with (
        addresses.listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_worker_may_register_only_a_numeric_tls_address():
    good = ["tls://127.0.0.1:80", "tls://[::1]:80"]
    bad = ["tls://localhost:80", "tcp://127.0.0.1:80", "tls://127.0.0.1:x", "tls://a@127.0.0.1:80"]

    assert [*filter(addresses.is_numeric, good + bad)] == good
