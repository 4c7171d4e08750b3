"""The Python client, and the HTTP API under it."""

import json
import threading
from datetime import timedelta

import pytest

import headway as hw
from headway.client.transport import Transport
from headway.model.home import Home
from headway.model.limits import MAX_REQUEST_BYTES
from tests.end_to_end.driver import UNTIL_RELEASED


@pytest.fixture
def client(headway, monkeypatch):
    monkeypatch.chdir(headway.folder)
    with hw.Client(headway.home) as client:
        yield client


@pytest.fixture
def transport(headway):
    return Transport(Home(headway.home))


def test_a_sweep_with_a_callback(client):
    called = []
    job = client.submit(["echo", "{index}"], array=range(0, 6, 2), cpus=2, time=timedelta(hours=1))
    job.add_done_callback(lambda job: called.append(job.state))

    info = job.wait()

    assert (called, info.counts["succeeded"], job.logs()) == (["succeeded"], 3, b"0\n2\n4\n")
    job.add_done_callback(called.append)
    assert called == ["succeeded", job]


def test_a_callback_comes_without_waiting_and_despite_a_broken_one(client, headway):
    called = threading.Event()
    job = client.submit(UNTIL_RELEASED, shell=True)
    job.add_done_callback(lambda job: 1 / 0)
    job.add_done_callback(lambda job: called.set())
    assert not called.is_set()

    headway.release()

    assert called.wait(60)


def test_run_returns_the_result(client):
    result = client.run("echo out; echo err >&2; exit 3", shell=True)

    assert (result.exit_code, result.stdout, result.stderr) == (3, b"out\n", b"err\n")


def test_rows_and_dependencies_can_be_python_values(client):
    first = client.submit(["touch", "{name}-{n}"], each_row=[{"name": "a", "n": 1}])

    assert client.run(["ls", "{line}"], each_line=["a-1"], after=first).stdout == b"a-1\n"


def test_errors_derive_from_one_class(client):
    job = client.submit(["sleep", 600])
    attempts = {
        hw.WaitTimeoutError: lambda: job.wait(timeout=0.05),
        hw.RefusedError: lambda: client.submit(["true"], gpus=9),
        hw.NotFoundError: lambda: client.job(999_999),
        hw.BadInputError: lambda: client.submit(["true"], cpus=-1),
    }

    for error, attempt in attempts.items():
        with pytest.raises(hw.HeadwayError) as caught:
            attempt()
        assert caught.type is error


def test_a_submission_that_is_sent_twice_makes_one_job(transport):
    body = {"argv": ["true"], "cwd": "/", "key": "once"}

    first, second = (transport.call("POST", "/jobs", dict, body) for _ in range(2))

    assert first["id"] == second["id"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"argv": []}, "argv"),
        ({"argv": ["a\0b"]}, "NUL"),
        ({"cwd": "relative"}, "full path"),
        ({"cpus": 10**18}, "cpus"),
        ({"env": {"A=B": "c"}}, "A=B"),
        ({"columns": ["a"], "rows": [["1"], []]}, "Row 2"),
        ({"deadline": 5}, "deadline"),
    ],
)
def test_a_malformed_submission_is_refused_with_its_cause(transport, body, cause):
    with pytest.raises(hw.BadInputError, match=cause):
        transport.call("POST", "/jobs", dict, {"argv": ["true"], "cwd": "/"} | body)


def test_a_request_beyond_the_limit_is_refused_before_it_is_read(transport):
    with transport._connect() as connection:
        head = f"POST /api/v1/jobs HTTP/1.1\r\nHost: x\r\nContent-Length: {MAX_REQUEST_BYTES + 1}"
        connection.sendall(f"{head}\r\n\r\n".encode())

        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_openapi_document_describes_every_route(transport):
    document = json.loads(transport.exchange("GET", "/openapi.json")[1])

    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert {"submit", "read_logs", "wait"} < {operation["operationId"] for operation in operations}
    assert all(operation["description"] for operation in operations)
    assert "argv" in document["components"]["schemas"]["Submission"]["required"]


@pytest.mark.parametrize(
    "options",
    [
        {"env": {"A": None}},
        {"env": ["A=1"]},
        {"time": float("nan")},
        {"each_row": [[1, 2]]},
        {"each_line": b"missing.txt"},
        {"deadline": 5, "time": 1},
        {"preempt": "sometimes"},
    ],
)
def test_a_value_of_the_wrong_kind_is_bad_input(client, options):
    with pytest.raises(hw.BadInputError):
        client.submit(["true"], **options)
