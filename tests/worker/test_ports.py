import socket

from headway.worker.ports import Ports


def test_a_port_that_another_worker_has_found_is_passed_over():
    one, other = Ports(), Ports()
    other._position = one._position
    assert 0 != one.find_free() != other.find_free() != 0


def test_a_port_that_is_in_use_is_passed_over():
    ports = Ports()
    position, port = ports._position, ports.find_free()
    ports._claims.pop().close()
    ports._position = position
    with socket.create_server(("127.0.0.1", port)):
        assert ports.find_free() not in (0, port)
