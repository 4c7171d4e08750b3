import json
import sqlite3
import subprocess
from contextlib import closing

import msgspec
import pytest

from headway.client.transport import Transport
from headway.model.errors import UnavailableError
from headway.model.home import Home
from headway.store.migrations import MIGRATIONS
from tests.release import state, surface

VERSIONS = range(1, len(MIGRATIONS) + 1)
WORDING = ("reason", "story")


def test_nothing_public_has_gone():
    assert sorted(set(surface.PINNED.read_text().splitlines()) - surface.current()) == []


def test_nothing_has_become_public_by_accident():
    new = sorted(surface.current().difference(surface.PINNED.read_text().splitlines()))

    assert new == [], "To support these for good, run `python -m tests.release.surface`."


def test_an_answer_of_another_version_says_to_restart_the_server(fresh):
    fresh("jobs")
    later_answer = msgspec.defstruct("ServerInfo", [("added_later", int)])

    with pytest.raises(UnavailableError, match=r"another version.*headway server restart"):
        Transport(Home(str(fresh.home))).call("GET", "/server", later_answer)
    for later_route in ("/added-later", "/jobs/1/added-later"):
        with pytest.raises(UnavailableError, match=r"another version.*headway server restart"):
            Transport(Home(str(fresh.home))).call("GET", later_route, dict)


def unpack(version, home):
    home.mkdir(0o700)
    archive = state.FOLDER / f"{version}.tar.gz"
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", home], check=True)


def as_far_as(now, then):
    """What is said now, less any fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {x: then[x] if x in WORDING else as_far_as(now.get(x), then[x]) for x in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [*map(as_far_as, now, then)]
    return now


@pytest.mark.parametrize("version", VERSIONS)
def test_the_state_of_each_format_opens_whole_and_its_work_goes_on(fresh, version):
    unpack(version, fresh.home)

    fresh("wait", 4, 5)

    for command, then in json.loads((state.FOLDER / f"{version}.json").read_text()).items():
        assert as_far_as(fresh.json(*command.split()), then) == then, command
    assert fresh("logs", 1).stdout.split() == [str(n + 1) for n in range(2000)]
    assert fresh("logs", 1, "--stderr").stdout == "short\n"
    assert fresh.json("user", "list")[1]["limits"]["gpu_time"] == 5 * 3600
    assert fresh.json("usage", "--since", "3650d")["users"][0]["cpu_seconds"] > 0
    assert fresh.json("server", "status")["policies"]["queue"] == "easy"
    fresh("retry", 2)
    fresh("wait", 2, 3)
    assert fresh("logs", 2).stdout + fresh("logs", 3).stdout == "one\ntwo\nafter\n"
    assert fresh.submit("true") == 7


def test_a_newer_format_is_refused_and_left_as_it_is(fresh):
    unpack(len(MIGRATIONS), fresh.home)
    with closing(sqlite3.connect(fresh.home / "state.db")) as database:
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = {path: path.read_bytes() for path in fresh.home.rglob("*") if path.is_file()}

    assert "Upgrade Headway" in fresh("jobs", code=4).stderr

    assert {path: path.read_bytes() for path in before} == before
