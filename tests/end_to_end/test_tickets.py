"""A ticket admits a worker and does nothing else."""

import asyncio
import json
import os
import pickle
import ssl
import subprocess
from hashlib import sha256

import psutil
import pytest
from distributed.comm import listen
from distributed.protocol import to_serialize
from distributed.protocol.serialize import ToPickle
from msgspec import msgpack

import headway as api
from headway.files.locations import upload_folder_name
from headway.files.permits import NOT_PERMITTED
from headway.files.protocol import (
    Announce,
    Answer,
    Base,
    Entry,
    ListFiles,
    Locate,
    OpenUpload,
    Peer,
    ReadCached,
    ReadFile,
    WriteUpload,
)
from headway.model.certificates import KeyPair, certify
from headway.model.jobs import Outcome, Stream
from headway.model.messages import AttemptKey, Ended, Output, Prefetch, Retire, StatReply
from headway.model.users import Account
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, Headway, alive, until
from tests.end_to_end.lab import Lab
from tests.end_to_end.ticket_holder import TicketHolder

pytestmark = pytest.mark.xdist_group("tickets")

ONLY_A_WORKER = "admits a worker, and does nothing else"
STOCK_CLIENT = """
import json, os, sys
from distributed import Client, Security

ticket = json.load(open(sys.argv[1]))
keys = {"tls_client_cert": ticket["certificate"], "tls_client_key": ticket["key"]}
security = Security(require_encryption=True, tls_ca_file=ticket["scheduler"], **keys)
client = Client(ticket["address"], security=security)
client.run_on_scheduler(os.makedirs, sys.argv[2])
client.run(os.makedirs, sys.argv[2], exist_ok=True)
"""


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets")
    (folder / "data").mkdir()
    lab = Lab(folder / "home", folder).open()
    lab.join("a", options=["--root", f"data={folder / 'data'}"])
    yield lab
    lab.close()


@pytest.fixture
def site(_site, tmp_path):
    """A cluster with the worker `a`, and a second ticket that no worker has used."""
    site = Headway(_site.home, tmp_path)
    site.lab, site.ticket = _site, tmp_path / "second.json"
    site("cluster", "ticket", site.ticket)
    yield site
    site.release()
    site("cluster", "revoke", site.ticket, code=None)


def address_of(worker):
    sockets = psutil.Process(worker["pid"]).net_connections("inet")
    (port,) = (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
    return f"tls://{port.ip}:{port.port}"


class Mark:
    """Makes a folder in whichever process unpickles it."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_stock_dask_client_runs_no_function_on_the_server_or_a_worker(site, tmp_path):
    holder, mark = TicketHolder(site.ticket), tmp_path / "mark"
    function = {"function": pickle.dumps(os.mkdir), "args": pickle.dumps((str(mark),))}
    calls = {
        "run_function": function,
        "run": function,
        "run_coroutine": function,
        "broadcast": {"msg": {"op": "run", **function}},
        "feed": {"setup": pickle.dumps(Mark(mark))},
        "plugin-add": {"plugin": pickle.dumps(Mark(mark)), "name": "x"},
        "register_scheduler_plugin": {"plugin": pickle.dumps(Mark(mark)), "name": "x"},
        "register_worker_plugin": {"plugin": pickle.dumps(Mark(mark)), "name": "x"},
        "upload_file": {"filename": "x.py", "data": f"import os; os.mkdir({str(mark)!r})"},
        "connection_stream": {},
        "terminate": {},
        # The server's own calls, by which it gives orders and hears from every worker.
        "register-client": {"client": "x", "versions": {}},
        "headway_attach": {"client": "x"},
        "headway_send": {"client": "x", "frames": [], "permits": [], "revoked": []},
    }
    before = (site.lab.cluster["pid"], site.lab.workers["a"]["pid"])

    async def attempt():
        for address in (holder.address, address_of(site.lab.workers["a"])):
            for op, arguments in calls.items():
                assert ONLY_A_WORKER in str(await holder.call(op, address, **arguments)), op
            # Dask unpickles these as it reads a message, whatever its handler.
            for wrapped in (ToPickle(Mark(mark)), to_serialize(Mark(mark))):
                answer = await holder.call("headway_files", address, message=wrapped)
                assert isinstance(answer, Exception)

    asyncio.run(attempt())
    client = subprocess.run(
        [PYTHON, "-c", STOCK_CLIENT, site.ticket, mark], capture_output=True, text=True
    )

    assert ONLY_A_WORKER in client.stderr
    assert not mark.exists()
    assert site("run", "echo", "well").stdout == "well\n"
    assert (site.lab.cluster["pid"], site.lab.workers["a"]["pid"]) == before


@pytest.mark.parametrize("trick", ["pickle", "path"])
def test_a_peers_answer_runs_and_writes_nothing_on_the_worker_that_asked(site, tmp_path, trick):
    """The peer claims a root, so that `a` asks it for an input."""
    holder, mark = TicketHolder(site.ticket), tmp_path / "mark"
    listing = Answer(entries=[Entry(bytes(mark), 0o755)])
    reply = {
        "pickle": {"status": "uncaught-error", "exception": pickle.dumps(Mark(mark))},
        "path": {"message": msgpack.encode(listing), "data": b""},
    }[trick]

    async def attempt():
        calls = asyncio.Queue()

        async def answer(comm):
            calls.put_nowait(await comm.read())
            await comm.write(reply)
            await comm.close()

        arguments = holder.security.get_listen_args("client")
        async with (
            listen("tls://127.0.0.1:0", answer, **arguments) as listener,
            holder.as_worker(trick, listener.contact_address, roots={trick: "/"}),
        ):
            await holder.stored()
            await holder.ask(Announce(Peer(roots=(trick,)), [], []))
            options = ("--on", "a", "--sandbox", "--input", f"{trick}:file", "true")
            submitting = asyncio.create_task(asyncio.to_thread(site.submit, *options))
            await holder.report(side_messages=[StatReply((await holder.query()).id, [1])])
            job = await submitting
            await calls.get()
            # `a` has dealt with that answer once it asks again, by either route.
            again = [asyncio.create_task(x) for x in (calls.get(), holder.relayed_call())]
            await asyncio.wait(again, timeout=30, return_when=asyncio.FIRST_COMPLETED)
            for task in again:
                task.cancel()
        return job

    job = asyncio.run(attempt())
    site("cancel", job, code=None)
    site("wait", job, code=None)

    assert not mark.exists()


def test_a_ticket_has_no_secret_of_the_server_and_cannot_sign_another(site):
    ticket, keys = json.loads(site.ticket.read_text()), site.home / "keys"
    secrets = [path.read_text().strip() for path in (*keys.glob("*.key"), keys / "admin.token")]
    others = json.loads(site.lab.ticket.read_text())
    forged = certify(
        f"Headway ticket {others['id']}", issuer=KeyPair(ticket["certificate"], ticket["key"])
    )
    forger = TicketHolder(
        site.ticket, certificate=forged.certificate + ticket["certificate"], key=forged.key
    )

    assert len(secrets) == 4
    assert not [x for x in (*secrets, others["key"]) if any(x in str(v) for v in ticket.values())]
    assert asyncio.run(TicketHolder(site.ticket).call("headway_is_valid")) is True
    assert isinstance(asyncio.run(forger.call("headway_is_valid")), OSError)
    refusal = Headway(site.folder / "laptop", site.folder)("login", site.ticket, code=2).stderr
    assert "headway user token" in refusal


@pytest.mark.slow
def test_a_worker_does_not_take_a_ticket_for_the_scheduler(site, tmp_path):
    holder = TicketHolder(site.ticket)

    async def attempt():
        arguments = holder.security.get_listen_args("client")
        async with listen("tls://127.0.0.1:0", lambda comm: comm.close(), **arguments) as listener:
            misled = json.loads(site.lab.ticket.read_text()) | {"address": listener.contact_address}
            (path := tmp_path / "misled").touch(0o600)
            path.write_text(json.dumps(misled))
            return await asyncio.to_thread(site, "worker", "start", "--join", path, code=3)

    assert "not the cluster that this ticket is for" in asyncio.run(attempt()).stderr


@pytest.mark.parametrize("claim", [{"joined": False}, {"pilot": 1}])
def test_a_ticket_does_not_make_the_servers_own_worker_or_a_pilot(site, claim):
    async def attempt():
        async with TicketHolder(site.ticket).as_worker("claimant", **claim) as worker:
            return await worker.order(Retire)

    assert "not for such a worker" in asyncio.run(attempt()).reason
    assert "claimant" not in site.lab.workers


def test_a_ticket_cannot_speak_for_another_worker_or_its_tasks(site):
    job = site.shell(f"echo $$ > pids; echo real; {UNTIL_RELEASED}", "--on", "a")
    site.pids(1)
    until(lambda: site("logs", job).stdout)
    real = site.lab.workers["a"]

    async def attempt():
        async with (
            TicketHolder(site.ticket).as_worker("a", identity=real["id"]),
            TicketHolder(site.ticket).as_worker("other") as other,
        ):
            piece = Output(job, 1, 1, 0, Stream.STDOUT, 0, b"fake\nfake\n")
            await other.report(
                Ended(1, job, 1, 1, Outcome(0, 1, exit_code=7)), side_messages=[piece]
            )
            await other.stored()
            a = json.loads(site.lab.ticket.read_text())["id"]
            return await other.call("register-worker", name=f"{a}-x", address=other.address)

    assert ONLY_A_WORKER in str(asyncio.run(attempt()))
    site.release()
    site("wait", job)
    assert (site("logs", job).stdout, site.lab.history(job)) == ("real\n", [("a", None)])


def test_a_worker_gets_only_the_files_of_its_tasks_from_the_servers_host(site):
    keys, cwd = site.home / "keys", site.folder
    (cwd / "in").mkdir()
    (cwd / "in/file").write_text("input")
    (cwd / "secret").write_text("secret")
    (cwd / "elsewhere").mkdir()
    here, there = Base(Account(), folder=bytes(cwd)), Base(Account(), folder=bytes(keys))

    async def attempt():
        async with TicketHolder(site.ticket).as_worker("reader") as worker:
            await worker.stored()
            assert (await worker.ask(ReadFile(here, b"in/file", 0)))[0] == NOT_PERMITTED
            job = site.submit("--on", "reader", "--input", "in", "--output", "out", "true")
            grant = await worker.order()
            name = upload_folder_name(worker.ticket["cluster"], AttemptKey(job, 1, 1))
            assert (await worker.ask(ReadFile(here, b"in/file", 0)))[1] == b"input"

            for request in (
                ReadFile(there, b"authority.key", 0),
                ListFiles("1", there, b"."),
                OpenUpload(there, name, [], makes_base=False),
                ReadFile(here, b"secret", 0),
                ReadFile(Base(Account("nobody", guest=True), folder=bytes(cwd)), b"in/file", 0),
                WriteUpload(here, name + b"/undeclared", 0, 0o644),
            ):
                assert await worker.ask(request) == (NOT_PERMITTED, b""), request

            (cwd / "in/link").symlink_to(site.home)
            for path in (b"in/link/keys/authority.key", b"in/link/server.log"):
                answer, data = await worker.ask(ReadFile(here, path, 0))
                assert ("server's keys" in answer.problem, data) == (True, b"")

            link = Entry(b"out", 0, link=bytes(cwd / "elsewhere"))
            assert not (await worker.ask(OpenUpload(here, name, [link], False)))[0].problem
            upload = Base(Account(), folder=bytes(cwd) + b"/" + name)
            (cwd / "elsewhere/old").write_text("old")
            for request in (
                WriteUpload(here, name + b"/out/new", 0, 0o644),
                ReadFile(upload, b"out/old", 0),
            ):
                answer, data = await worker.ask(request, b"new")
                assert ("leads out" in answer.problem, data) == (True, b"")
            await worker.report(Ended(grant.terms.lease, job, 1, 1, Outcome(0, 1, exit_code=1)))
            await worker.stored()

    asyncio.run(attempt())

    assert [path.name for path in (cwd / "elsewhere").iterdir()] == ["old"]


def test_a_worker_may_read_what_it_is_told_to_prefetch_and_no_later_tasks_input(site):
    for index in range(1, 10):
        (site.folder / f"in{index}").write_text(str(index))
    here = Base(Account(), folder=bytes(site.folder))

    async def attempt():
        async with TicketHolder(site.ticket).as_worker("ahead") as worker:
            await worker.stored()
            options = ("--on", "ahead", "--sandbox", "--array", "1-9", "--input", "in{index}")
            job = site.submit(*options, "true")
            assert (await worker.order(Prefetch)).indexes == (2,)
            read = [(await worker.ask(ReadFile(here, b"in%d" % x, 0)))[1] for x in (1, 2, 3)]
            site("cancel", job)
            return read

    assert asyncio.run(attempt()) == [b"1", b"2", b""]


def test_a_peer_gives_only_what_a_task_needs_and_nothing_to_a_revoked_ticket(site):
    data, root = site.lab.folder / "data", Base(Account(), root="data")
    for name in ("given", "withheld"):
        (data / name).write_text(name)
    (site.folder / "cached").write_text("cached")
    cached = ReadCached(sha256(b"cached").hexdigest(), 0)
    site(
        "run",
        "--on",
        "a",
        "--output",
        "made",
        "--cwd",
        "data:.",
        "cp",
        site.folder / "cached",
        "made",
    )

    async def attempt():
        async with TicketHolder(site.ticket).as_worker("fetcher") as worker:
            await worker.stored()
            job = site.submit("--on", "fetcher", "--sandbox", "--input", "data:given", "true")
            await worker.order()
            (a,) = (await worker.ask(Locate(Peer(), [], "data")))[0].holders["data"]

            assert (await worker.ask(ReadFile(root, b"given", 0), peer=a))[1] == b"given"
            assert (await worker.ask(cached, peer=a))[1] == b"cached"
            for request in (
                ReadFile(root, b"withheld", 0),
                ReadFile(Base(Account(), folder=bytes(site.lab.folder)), b"ticket.json", 0),
                OpenUpload(root, b".headway-x", [], makes_base=False),
            ):
                assert await worker.ask(request, peer=a) == (NOT_PERMITTED, b""), request

            site("cluster", "revoke", site.ticket)
            site("run", "--on", "a", "true")  # Orders reach `a` after the news of the ticket.
            for request in (cached, ReadFile(root, b"given", 0)):
                assert await worker.ask(request, peer=a) == (NOT_PERMITTED, b"")
            with pytest.raises(OSError, match="closed"):
                await worker.order(Retire)
            site("cancel", job)
            return await worker.call("register-worker", name=worker.name, address=a.address)

    assert "has been revoked" in str(asyncio.run(attempt()))


def test_revoking_a_ticket_throws_out_its_worker_alone_and_its_task_runs_elsewhere(site):
    lab, tickets = site.lab, api.Client(site.home).tickets
    ticket = tickets.create("room 2")
    ticket.save(path := site.folder / "b.json")
    b = site.spawn("worker", "start", "--join", path, "--name", "b", "--cpus", 1, env=lab.env)
    until(lambda: "b" in lab.workers)
    job = site.shell(f"echo $$ >> pids; {UNTIL_RELEASED}", "--prefer", "b")
    (pid,) = site.pids(1)
    assert [(x.note, x.workers) for x in tickets.list()] == [
        ("ticket.json", ["a"]),
        ("second.json", []),
        ("room 2", ["b"]),
    ]
    assert "room 2" in site("cluster", "tickets").stdout

    assert "threw out b" in site("cluster", "revoke", ticket.id).stderr

    assert f"ticket, {ticket.id}, has been revoked" in b.communicate()[1]
    assert (b.returncode, alive(pid)) == (3, False)
    site.release()
    site("wait", job)
    assert [worker for worker, _ in lab.history(job)] == ["b", "a"]
    assert "b" not in lab.workers
    assert ticket.id not in [each.id for each in tickets.list()]
    assert "revoked already" in site("cluster", "revoke", path, code=None).stderr
    assert "not a ticket's id" in site("cluster", "revoke", "../api.key", code=2).stderr


@pytest.mark.slow
def test_a_worker_changes_its_ticket_and_keeps_its_task(site):
    lab, old = site.lab, json.loads(site.ticket.read_text())["id"]
    c = site.spawn("worker", "start", "--join", site.ticket, "--name", "c", env=lab.env)
    until(lambda: "c" in lab.workers)
    job = site.shell(f"echo $$ >> pids; {UNTIL_RELEASED}", "--on", "c")
    site.pids(1)

    site("cluster", "ticket", site.ticket)
    site("worker", "restart", "c")
    assert site.json("cluster", "revoke", old)["workers"] == []

    site.release()
    site("wait", job)
    assert lab.history(job) == [("c", None)]
    site("worker", "stop", "c")
    assert c.wait() == 0


def test_the_administrator_has_one_token_at_a_time(site):
    laptop = Headway(site.folder / "laptop", site.folder)
    printed = site("user", "token")
    url = site.lab.cluster["url"]
    assert f"headway login {url}" in printed.stderr

    laptop("login", url, input=printed.stdout)
    assert laptop.json("cluster", "tickets") == site.json("cluster", "tickets")

    site("user", "token")
    assert "no longer valid" in laptop("jobs", code=3).stderr


def test_what_tickets_of_the_first_release_held_is_good_for_nothing(lab):
    """Such a state folder has two key pairs and a token, and each ticket has two of the three."""
    keys = lab.home / "keys"
    lab.home.mkdir(0o700)
    keys.mkdir(0o700)
    pairs = {name: certify(name) for name in ("api", "cluster")}
    for name, pair in pairs.items():
        (keys / f"{name}.pem").write_text(pair.certificate)
        (keys / f"{name}.key").write_text(pair.key)
    pin = sha256(ssl.PEM_cert_to_DER_cert(pairs["api"].certificate)).hexdigest()
    (keys / "token").write_text(token := f"hw_{'0' * 48}.{pin}")
    old = {"headway_ticket": 1, "token": token, **pairs["cluster"]._asdict()}
    (old_file := lab.folder / "old.json").write_text(json.dumps(old))

    lab.open()

    env = {"HEADWAY_URL": lab.cluster["url"], "HEADWAY_TOKEN": token}
    assert "no longer valid" in lab("jobs", env=env, code=3).stderr
    holder = TicketHolder(lab.ticket, **pairs["cluster"]._asdict())
    assert isinstance(asyncio.run(holder.call("headway_versions")), OSError)
    assert "earlier Headway" in lab("worker", "start", "--join", old_file, code=2).stderr
    assert lab.json("user", "add", "alice")["token"].endswith(pin), "users' tokens name this too"
    lab("cluster", "ticket", old_file)
