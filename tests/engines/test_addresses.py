import socket

from headway.engines.dask import addresses


def test_a_connection_sends_small_writes_at_once():
    with (
        addresses.listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
