"""Where a task with `api_access` calls, and which of the logins that it finds it sends there."""

import os
import pwd
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from headway import UnavailableError
from headway.client.environment import inherited
from headway.client.transport import Transport
from headway.model.access import Login, new_token
from headway.model.errors import UnauthorizedError
from headway.model.home import Home
from headway.model.options import ClusterOptions

PIN, OTHER_PIN = "a" * 64, "b" * 64
JOB_TOKEN = f"hwj_7.{'0' * 64}.{PIN}"
URL = "https://127.0.0.1:1"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HEADWAY_TOKEN", "HEADWAY_URL", "HEADWAY_SERVER_HOME"):
        monkeypatch.delenv(name, raising=False)
    write(tmp_path / "job.token", JOB_TOKEN)
    monkeypatch.setenv("HEADWAY_JOB_TOKEN_FILE", str(tmp_path / "job.token"))
    monkeypatch.setenv("HEADWAY_SERVER_URL", URL)
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_dir=str(tmp_path)))
    return Home()


def write(path, value):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Path(path).write_bytes(value.encode() if isinstance(value, str) else msgspec.json.encode(value))


def test_a_login_for_another_server_is_neither_followed_nor_sent(home, monkeypatch):
    write(home.login, Login("https://127.0.0.1:2", new_token(OTHER_PIN)))
    write(home.token, new_token(OTHER_PIN))
    write(home.cluster, ClusterOptions("other", "127.0.0.1", 3, 4))
    monkeypatch.setenv("HEADWAY_URL", "https://127.0.0.1:5")
    monkeypatch.setenv("HEADWAY_TOKEN", new_token(OTHER_PIN))

    transport = Transport(home)

    assert (transport.login.url, transport.login.pin) == (URL, PIN)
    assert transport.headers() == {"Headway-Job-Token": JOB_TOKEN}


def test_a_login_that_was_made_on_the_workers_machine_is_found(home, tmp_path):
    write(tmp_path / ".local/state/headway/login.json", Login(URL, token := new_token(PIN)))

    assert Transport(home).headers()["Authorization"] == f"Bearer {token}"


def test_a_server_that_has_moved_is_followed_through_its_state_folder(home):
    write(home.token, new_token(PIN))
    write(home.cluster, ClusterOptions("other", "localhost", 3, 4))

    assert Transport(home).login.url == "https://localhost:4"


def test_a_client_that_is_given_its_state_folder_is_not_the_tasks(home):
    transport = Transport(Home(home.path))

    assert (transport.login, transport.headers()) == (None, {})


def test_with_no_way_to_the_server_it_says_what_is_missing(home, monkeypatch):
    monkeypatch.setenv("HEADWAY_SERVER_URL", "")

    with pytest.raises(UnavailableError, match="headway cluster start"):
        Transport(home)


def test_its_token_is_not_passed_to_another_job_even_on_purpose():
    assert "HEADWAY_JOB_TOKEN_FILE" not in inherited(False, dict(os.environ))


def test_once_its_task_has_ended_it_does_not_fall_back_to_another_login(home, tmp_path):
    (tmp_path / "job.token").unlink()

    with pytest.raises(UnauthorizedError, match="Unset HEADWAY_JOB_TOKEN_FILE"):
        Transport(home)
