"""Users with tokens: what is theirs, what is the administrator's, and what each has used."""

import json
import re
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest

import headway as api
from headway.server.api.page_routes import PAGE_ROUTES
from tests.end_to_end.driver import UNTIL_RELEASED, Headway, until
from tests.end_to_end.lab import Lab, trusting_anyone

OPEN, OWNER, ADMIN = "any user", "its owner", "the administrator"
SUBMISSION = {"argv": ["true"], "cwd": "/"}
BOOKING = {"duration": 60, "start": "2030-01-01T00:00:00Z"}
BOOKING_FORM = {"key": "b" * 32, "start": "2030-01-02T00:00:00Z", "end": "2030-01-02T01:00:00Z"}
ROUTES = {
    "GET /page/caller": (OPEN, None),
    "GET /page/machines": (OPEN, None),
    "GET /page/calendar": (OPEN, None),
    "GET /page/jobs": (OPEN, None),
    "GET /page/outlook/{job}": (OPEN, None),
    "GET /page/jobs/{job}/table": (OPEN, None),
    "GET /page/jobs/{job}/plot": (OPEN, None),
    "GET /page/jobs/{job}/tasks/{index}": (OPEN, None),
    "GET /page/bookings": (OPEN, None),
    "POST /page/bookings": (OPEN, BOOKING_FORM),
    "POST /page/bookings/{booking}": (OWNER, BOOKING_FORM),
    "GET /page/logs/{job}/{index}": (OWNER, None),
    "GET /page/logs/{job}/{index}/{attempt}": (OWNER, None),
    "GET /server": (OPEN, None),
    "POST /jobs": (OPEN, SUBMISSION),
    "POST /jobs/batch": (OPEN, {"jobs": [{"job": SUBMISSION}]}),
    "POST /dry-run": (OPEN, SUBMISSION),
    "GET /jobs": (OPEN, None),
    "GET /queue": (OPEN, None),
    "GET /jobs/{job}": (OPEN, None),
    "GET /jobs/{job}/tasks": (OPEN, None),
    "GET /jobs/{job}/tasks/{index}": (OPEN, None),
    "GET /jobs/{job}/warnings": (OPEN, None),
    "GET /jobs/{job}/why": (OPEN, None),
    "POST /wait": (OPEN, {"jobs": [1], "timeout": 0}),
    "GET /endings": (OPEN, None),
    "PUT /payloads/{payload}": (OPEN, None),
    "GET /calls/changes": (OPEN, None),
    "POST /calls/updates": (OPEN, {"jobs": []}),
    "POST /prune": (OPEN, {"older_than": 0}),
    "POST /bookings/dry-run": (OPEN, BOOKING),
    "POST /bookings": (OPEN, BOOKING),
    "GET /bookings": (OPEN, None),
    "GET /bookings/{booking}": (OPEN, None),
    "GET /plan": (OPEN, None),
    "GET /workers": (OPEN, None),
    "GET /users": (OPEN, None),
    "GET /notify": (OPEN, None),
    "PUT /notify": (OPEN, {"url": "nowhere"}),
    "POST /notify/test": (OPEN, None),
    "DELETE /notify": (OPEN, None),
    "GET /usage": (OPEN, None),
    "GET /metrics": (OPEN, None),
    "GET /sites": (OPEN, None),
    "GET /pilots": (OPEN, None),
    "GET /pilots/{pilot}": (OPEN, None),
    "GET /jobs/{job}/logs": (OWNER, None),
    "GET /jobs/{job}/logs/chunks": (OWNER, None),
    "POST /jobs/cancel": (OWNER, {"jobs": ["1"]}),
    "GET /jobs/{job}/calls/{index}": (OWNER, None),
    "PUT /jobs/{job}/calls/{index}": (OWNER, None),
    "GET /jobs/{job}/replies/{index}": (OWNER, None),
    "POST /jobs/{job}/attachment": (OWNER, None),
    "DELETE /jobs/{job}/attachment": (OWNER, None),
    "PATCH /jobs/{job}": (OWNER, {"priority": 1}),
    "POST /jobs/{job}/steps": (OWNER, {"key": "a" * 32, "argv": ["true"]}),
    "GET /jobs/{job}/steps/{step}/output": (OWNER, None),
    "POST /jobs/{job}/steps/{step}/input": (OWNER, {"offset": 0, "data": ""}),
    "POST /jobs/{job}/steps/{step}/signal": (OWNER, {"number": 15, "serial": 1}),
    "PUT /jobs/{job}/steps/{step}/terminal": (OWNER, {"rows": 24, "columns": 80}),
    "POST /jobs/{job}/steps/{step}/keep-alive": (OWNER, None),
    "DELETE /jobs/{job}/steps/{step}": (OWNER, None),
    "POST /jobs/{job}/signal": (OWNER, None),
    "POST /jobs/{job}/requeue": (OWNER, None),
    "POST /jobs/{job}/cancel": (OWNER, None),
    "POST /jobs/{job}/hold": (OWNER, None),
    "POST /jobs/{job}/pause": (OWNER, None),
    "POST /jobs/{job}/resume": (OWNER, None),
    "POST /jobs/{job}/retry": (OWNER, {}),
    "POST /jobs/{job}/rerun": (OWNER, {"without": ["argv"]}),
    "POST /jobs/{job}/rerun/dry-run": (OWNER, {}),
    "POST /bookings/{booking}/extend": (OWNER, {"by": 60}),
    "POST /bookings/{booking}/rebook": (OWNER, {"duration": 60}),
    "POST /bookings/{booking}/keep-alive": (OWNER, None),
    "POST /bookings/{booking}/cancel": (OWNER, None),
    "POST /users/{user}/key": (OWNER, None),
    "PUT /users/{user}/key": (OWNER, None),
    "DELETE /users/{user}/key": (OWNER, None),
    "POST /users/{user}/token": (OWNER, None),
    "PATCH /users/{user}": (ADMIN, {"shared_account": False}),
    "POST /users": (ADMIN, {"name": "eve"}),
    "DELETE /users/{user}": (ADMIN, None),
    "PATCH /limits": (ADMIN, {"ahead": 1}),
    "PUT /workers/target": (ADMIN, {"size": 3}),
    "POST /workers/{worker}/drain": (ADMIN, None),
    "POST /workers/{worker}/resume": (ADMIN, None),
    "POST /workers/{worker}/restart": (ADMIN, None),
    "POST /workers/{worker}/stop": (ADMIN, None),
    "POST /workers/{worker}/remove": (ADMIN, None),
    "POST /sites": (ADMIN, {"sites": [{"name": "s", "kind": "slurm", "lifetime": 60}]}),
    "POST /sites/{site}/check": (ADMIN, {}),
    "DELETE /sites/{site}": (ADMIN, None),
    "POST /pilots/{pilot}/cancel": (ADMIN, None),
    "POST /cluster/start": (ADMIN, {"host": "127.0.0.1"}),
    "POST /cluster/ticket": (ADMIN, None),
    "GET /cluster/tickets": (ADMIN, None),
    "DELETE /cluster/tickets/{ticket}": (ADMIN, None),
    "POST /cluster/stop": (ADMIN, {}),
    "POST /server/page": (ADMIN, {}),
    "DELETE /server/page": (ADMIN, None),
    "POST /server/restart": (ADMIN, None),
    "POST /server/stop": (ADMIN, {}),
}
QUERIES = {"GET /page/jobs/{job}/plot": "?x=task.index&y=task.elapsed"}


pytestmark = pytest.mark.xdist_group("users")


def request(url, route, headers, body, job=1):
    """Call a route of the table, and return the status and the body of its answer."""
    method, path = route.split()
    names = {"booking": "b1", "worker": "w", "user": "alice", "site": "s", "ticket": "t"}
    names["payload"] = "0" * 32
    path = path.format(job=job, index=1, attempt=1, pilot=1, step="1.1.key.deputy.gone", **names)
    if not path.startswith("/page/"):
        path = f"/api/v1{path}"
    address = urlsplit(url)
    connection = HTTPSConnection(address.hostname, address.port, context=trusting_anyone())
    connection.request(
        method, path + QUERIES.get(route, ""), None if body is None else json.dumps(body), headers
    )
    with connection.getresponse() as response:
        return response.status, response.read()


def routes_of_the_page():
    """These are not in the OpenAPI document. The type of a parameter is left out."""
    return {
        f"{method} {re.sub(r':[a-z]+}', '}', path)}"
        for route in PAGE_ROUTES
        for method in route.http_methods
        for path in route.paths
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site = Lab(folder / "home", folder).open("--cpus", 2, "--gpus", 2, "--name", "w")
    yield site
    site.close()


def test_every_route_with_no_token_a_revoked_one_and_another_users(lab):
    lab.open("--cpus", 2, "--name", "w")
    alice, bob, gone = (lab.user(name) for name in ("alice", "bob", "gone"))
    lab("user", "remove", "gone")
    watcher = lab.json("user", "add", "watcher", "--read-only")["token"]
    alice("submit", "--wait", "--shell", "echo pri''vate | tee /dev/stderr; exit 1", code=1)
    alice("book", "--from", "+1h", "--for", "1h")
    url = lab.cluster["url"]

    def call(route, token, body=None):
        return request(url, route, {"Authorization": f"Bearer {token}"} if token else {}, body)

    def state():
        return [lab.json(*x) for x in (("show", 1), ("show", "b1"), ("user", "list"))]

    paths = json.loads(call("GET /openapi.json", bob.token)[1])["paths"]
    listed = {f"{verb.upper()} {x.removeprefix('/api/v1')}" for x in paths for verb in paths[x]}
    assert listed | routes_of_the_page() == set(ROUTES), "a new route needs a line in the table"
    before = state()

    for route in [*ROUTES, "GET /openapi.json", "GET /nothing"]:
        assert [call(route, token)[0] for token in (None, gone.token)] == [401, 401], route
    for route, (who, body) in ROUTES.items():
        status, answer = call(route, bob.token, body)
        errors = {"GET /pilots/{pilot}": (404,), "PUT /notify": (400,), "POST /notify/test": (404,)}
        allowed = errors.get(route, (200, 201))
        assert status in (allowed if who == OPEN else (403,)), (route, answer)
        assert b"private" not in answer, route
        if who == ADMIN:
            assert call(route, alice.token, body)[0] == 403, route
        only_reads = who == OPEN and (route.startswith("GET") or route == "POST /wait")
        assert call(route, watcher, body)[0] in (allowed if only_reads else (403,)), route
    assert state() == before
    for route, (who, body) in ROUTES.items():
        if who == OWNER:
            expected = (404,) if "{step}" in route else (200, 400, api.RefusedError.status)
            assert call(route, alice.token, body)[0] in expected, route


def test_a_users_task_runs_under_the_servers_account_only_while_the_administrator_says_so(site):
    fay = site.user("fay", shared=False)
    refusal = fay("submit", "true", code=3).stderr
    assert '"headway authorize"' in refusal
    assert "--shared-account" in refusal
    fay("user", "set", "fay", "--shared-account", code=3)
    site("user", "set", "fay", code=2)

    site("user", "set", "fay", "--shared-account")
    assert "fay (shared)" in fay("user", "list").stdout
    running = fay.shell(f"echo $$ > fays; {UNTIL_RELEASED.replace('release', 'fay-may-end')}")
    fay.pids(1, "fays")
    earlier = site.submit("--not-before", "+1h", "true")
    held = fay.submit("--after-any", earlier, "touch", "fay-ran")
    assert f"account: {running}." in site("user", "set", "fay", "--own-account", code=3).stderr
    (site.folder / "fay-may-end").touch()
    fay("wait", running)

    fay("run", "--stderr", "fays-errors", "--shell", "echo sec''ret >&2; false", code=1)
    failed = fay.json("show", "last")["id"]

    site("user", "set", "fay", "--own-account")
    assert "secret" not in fay("show", failed).stdout
    assert '"headway authorize"' in fay("logs", failed, "--stderr", code=3).stderr
    fay("cancel", fay("book", "--from", "+1h", "--for", "1h").stdout.strip())
    site("cancel", earlier)
    until(lambda: '"headway authorize"' in fay("why", held).stdout)
    assert not (site.folder / "fay-ran").exists()
    site("user", "set", "fay", "--shared-account")
    fay("wait", held)


def test_a_read_only_user_gets_nothing_of_an_earlier_user_of_that_name(site, tmp_path):
    job = site.user("dana").submit("echo", "secret")
    site("user", "remove", "dana")
    token = site("user", "add", "dana", "--read-only").stdout
    dana = Headway(tmp_path / "dana", tmp_path)
    dana("login", site.cluster["url"], input=token)

    dana("wait", job)

    dana("logs", job, code=3)
    assert "read-only" in dana("submit", "true", code=3).stderr
    assert "read-only" in dana("user", "token", "dana", code=3).stderr
    assert "nothing: read-only" in site("user", "list").stdout
    site("user", "add", "erin", "--read-only", "--account", "erin", code=2)


def test_a_newcomer_logs_in_once_and_has_jobs_of_their_own(site, tmp_path):
    added = site("user", "add", "carol", "--shared-account")
    token, carol = added.stdout.strip(), Headway(tmp_path / "carol", tmp_path)
    assert "You are carol" in carol("login", site.cluster["url"], input=token).stderr
    carol("show", "last", code=2)

    carol("run", "--shell", "echo mine >&2; false", code=1)
    admins = site.submit("true")

    job = carol.json("show", "last")
    assert (job["user"], job["failures"][0]["stderr_tail"]) == ("carol", "mine")
    assert site("logs", job["id"], "--stderr").stdout == "mine\n"
    assert "Only they and the administrator" in carol("logs", admins, code=3).stderr
    assert [x["id"] for x in site.json("jobs", "--user", "carol")] == [job["id"]]
    assert "USER" in carol("jobs").stdout
    assert not [x for x in site.home.glob("state.db*") if token[:51].encode() in x.read_bytes()]

    site("wait", admins)
    assert carol.json("prune", "--older-than", "0s") == {"jobs": 1}
    assert site.state(admins) == "succeeded"


def test_a_token_can_be_replaced_and_revoked_and_the_work_stays(site, tmp_path):
    dave = site.user("dave")
    job = dave.submit("--not-before", "+1h", "true")
    assert "is a user already" in site("user", "add", "dave", code=2).stderr

    (file := tmp_path / "invitation").write_text(dave("user", "token", "dave", "--json").stdout)
    assert "no longer valid" in dave("jobs", code=3).stderr
    site("jobs", env={"HEADWAY_TOKEN": dave.token}, code=3)
    dave("login", file)
    assert f"cancel them: {job}." in site("user", "remove", "dave").stderr

    dave("jobs", code=3)
    namesake = site.user("dave", "--account", "another")
    for verb in ("logs", "cancel"):
        assert "of an earlier dave" in namesake(verb, job, code=3).stderr
    site("cancel", job)


def test_the_administrator_limits_bookings_for_all_and_for_one(site):
    erin = site.user("erin")
    book = ("book", "--dry-run", "--gpus", 2, "--from")

    site("user", "limit", "--ahead", "2d", "--gpu-hours", 4)
    assert "may book 2d ahead" in erin(*book, "+3d", "--for", "1h", code=3).stderr
    assert "4 GPU hours" in erin(*book, "+1d", "--for", "3h", code=3).stderr
    site(*book, "+30d", "--for", "3h")

    assert "2d ahead, 6 GPU hours" in site("user", "limit", "erin", "--gpu-hours", 6).stdout
    booking = erin("book", *book[2:], "+1d", "--for", "3h").stdout.strip()
    assert "has 6" in erin("extend", booking, "--by", "1h", code=3).stderr
    site("user", "limit", "--ahead", "none", "--gpu-hours", "none")
    erin("cancel", booking)
    erin(*book, "+30d", "--for", "3h")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("user add a/b", "cannot name a user"),
        ("user add zoe --account -x", "cannot name a"),
        ("user remove nobody", "no user nobody"),
        ("user limit", "Nothing to change"),
        ("user limit --gpu-hours lots", "not a number of hours"),
        ("usage --since 14:00", "not a past time"),
        ("usage --since 1d --until 2d", "is not before its end"),
    ],
)
def test_bad_input_is_named(site, line, message):
    assert message in site(*line.split(), code=2).stderr


def test_floods_share_the_machine_and_a_third_user_goes_next(lab):
    lab.open("--cpus", 2)
    users = {name: lab.user(name) for name in "abc"}
    lab.shell(UNTIL_RELEASED, "--cpus", 2)
    for name, limit in (("a", ["--time", "20s"]), ("b", [])):
        users[name].shell(f"echo {name} >> order; sleep 0.1", "--array", "1-1000", *limit)
    lab.release()
    until(lambda: len(lab.lines("order")) >= 100)

    users["c"]("run", "true")

    assert 35 <= lab.lines("order")[:100].count("a") <= 65
    asked, started = (users["c"].json("show", "last")[key] for key in ("submitted", "started"))
    others = [task["started"] for job in (2, 3) for task in lab.tasks(job) if task["started"]]
    assert sum(asked < time < started for time in others) <= 2


def test_usage_gives_each_users_hours(site):
    frank = site.user("frank")
    frank("run", "--cpus", 2, "--gpus", 1, "sleep", "0.5")
    with api.Client(frank.home) as client:
        (task,) = client.job("last").tasks()
        client.prune(0)

    (row,) = [x for x in site.json("usage", "--since", "1h")["users"] if x["user"] == "frank"]

    seconds = (task.ended - task.started).total_seconds()
    assert (row["cpu_seconds"], row["gpu_seconds"]) == pytest.approx(
        (2 * seconds, seconds), abs=0.01
    )
    assert "frank" in frank("usage").stdout
    assert "frank" not in frank("usage", "--since", "2020-01-01", "--until", "1h").stdout
