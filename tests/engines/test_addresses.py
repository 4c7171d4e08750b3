import socket

import pytest
from tornado.netutil import bind_sockets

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


def test_a_reserved_port_is_refused_to_others_but_dask_can_listen_on_it():
    with addresses.reserve("127.0.0.1", 0) as reservation, socket.socket() as other:
        address = reservation.getsockname()

        with pytest.raises(OSError, match="in use"):
            other.bind(address)
        (listener,) = bind_sockets(address[1], address[0])
        with listener:
            assert listener.getsockname() == address
