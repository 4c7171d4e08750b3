"""Who gets in from another machine, and how they are told why not."""

import json
import socket
import ssl
from contextlib import suppress
from importlib.metadata import version
from urllib.parse import urlsplit

import psutil
import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, Headway, kill, until
from tests.end_to_end.lab import Lab, trusting_anyone, with_mounts

pytestmark = pytest.mark.xdist_group("access")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site = Lab(folder / "home", folder).open()
    site.join("a")
    site.login = folder / "login.json"
    site.login.write_text(site("user", "token", "--json").stdout)
    yield site
    site.close()


@pytest.fixture
def laptop(tmp_path):
    laptop = Headway(tmp_path / "laptop", tmp_path)
    yield laptop
    assert not (laptop.home / "state.db").exists(), "it must start no server of its own"


def ticket_of(lab):
    return json.loads(lab.ticket.read_text())


def login_of(lab):
    return json.loads(lab.login.read_text())


def answer(address, context):
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(address, timeout=10) as plain,
        context.wrap_socket(plain) if context else plain as connection,
    ):
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        return connection.recv(100)
    return b""


def test_no_port_answers_a_stranger(site, tmp_path):
    pids = (site.server_pid, site.cluster["pid"], site.workers["a"]["pid"])
    sockets = [x for pid in pids for x in psutil.Process(pid).net_connections("inet")]
    ports = [x.laddr for x in sockets if x.status == psutil.CONN_LISTEN]
    assert [port.ip for port in ports] == ["127.0.0.1"] * 3
    member, keys = trusting_anyone(), site.home / "keys"
    member.load_cert_chain(keys / "scheduler.pem", keys / "scheduler.key")
    impostor = trusting_anyone()
    impostor.load_cert_chain(keys / "api.pem", keys / "api.key")

    api, *dask = ports
    assert answer(api, trusting_anyone()).startswith(b"HTTP/1.1 401")
    for port in dask:
        assert answer(port, trusting_anyone()) == answer(port, impostor) == b""
        assert answer(port, member), "the same call does get an answer with the certificate"
    assert not [port for port in ports if b"HTTP" in answer(port, None)]


def test_keys_and_tokens_are_private_and_in_no_arguments_listings_or_logs(site):
    secrets = (login_of(site)["token"][:51], ticket_of(site)["key"].split("\n")[1])
    pids = (site.server_pid, site.cluster["pid"], site.workers["a"]["pid"])
    shown = [" ".join(psutil.Process(pid).cmdline()) for pid in pids]
    shown += [
        site(*command, "--json").stdout for command in (("server", "status"), ("worker", "list"))
    ]
    shown += [path.read_text() for path in site.folder.rglob("*.log")]

    assert not [x for x in shown for secret in secrets if secret in x]
    assert {path.stat().st_mode & 0o077 for path in site.home.rglob("*")} == {0}


def test_the_command_line_works_from_another_machine(site, laptop):
    laptop("login", site.login)

    assert laptop("run", "--shell", "echo $HEADWAY_WORKER; exit 3", code=3).stdout == "a\n"
    assert laptop.json("jobs") == site.json("jobs")
    assert laptop.server_pid == site.server_pid
    assert "logout" in laptop("server", "start", code=3).stderr

    laptop("logout")
    laptop("server", "status", code=4)


def test_the_environment_names_a_server_and_a_token_pins_it(site, laptop):
    url, token = login_of(site)["url"], login_of(site)["token"]

    def status(code, url=url, token=token):
        result = laptop(
            "server", "status", env={"HEADWAY_URL": url, "HEADWAY_TOKEN": token}, code=code
        )
        return result.stdout + result.stderr

    assert "Cluster running" in status(0)
    assert "no longer valid" in status(3, token="hw_" + "0" * 48 + token[51:])
    assert "nothing was sent" in status(3, token=token[:52] + "0" * 64)
    assert "not a whole token" in status(2, token=token[:-1])
    assert "HEADWAY_TOKEN is not" in status(2, token="")
    assert "like https://" in status(2, url=url.replace("https", "http"))
    laptop("login", url, input=f"{token}\r\n")
    assert laptop.server_pid == site.server_pid


def test_a_folder_that_the_server_lacks_is_refused_unless_cwd_is_given(site, laptop):
    laptop("login", site.login)
    inside = with_mounts(
        'mount -t tmpfs own "$1" && mkdir "$1/only" && cd "$1/only"', laptop.folder / "m"
    )
    (laptop.folder / "m").mkdir()

    assert (
        "does not exist on the server's host"
        in laptop("submit", "ls", before=inside, code=3).stderr
    )
    assert laptop("run", "--cwd", site.folder, "pwd", before=inside).stdout == f"{site.folder}\n"


@pytest.mark.parametrize("kernel", ["same", "another"])
def test_a_client_must_prove_that_its_folder_is_the_servers(site, laptop, tmp_path, kernel):
    laptop("login", site.login)
    (boot := tmp_path / "boot_id").write_text("another\n")
    script = 'mount --bind "$1" /proc/sys/kernel/random/boot_id' if kernel == "another" else ":"
    laptop.folder = tmp_path / "project"
    laptop.folder.mkdir()
    (laptop.folder / "version").write_text("the server's\n")
    apart = with_mounts(f'{script} && mount -t tmpfs own "$2" && cd "$2"', boot, laptop.folder)

    for dry_run in ([], ["--dry-run"]):
        refusal = laptop("submit", *dry_run, "cat", "version", before=apart, code=3).stderr
        assert "is not the one of that name on the server's host" in refusal
    stated = laptop("run", "--cwd", laptop.folder, "cat", "version", before=apart)
    shared = laptop("run", "cat", "version", before=with_mounts(script, boot))

    assert stated.stdout == shared.stdout == "the server's\n"
    assert [path.name for path in laptop.folder.iterdir()] == ["version"]


def test_another_login_node_finds_the_server_and_waits_out_its_restart(lab):
    lab.open("--cpus", 1)
    rename = f"{psutil.Process().exe()} -c \"import socket; socket.sethostname('login2')\""
    # Across NFS, the socket is there and nothing answers at it.
    login2 = with_mounts(f'{rename} && mount --bind /dev/null "$1"', lab.home / "server.sock")
    run = lab.spawn("run", "--shell", f"echo begun; {UNTIL_RELEASED}; echo ended", before=login2)
    assert run.stdout.readline() == "begun\n"

    kill(lab.server_pid)
    assert "Cannot reach the server" in lab("jobs", before=login2, code=4).stderr
    lab("jobs")
    lab.release()

    assert (run.stdout.read(), run.wait()) == ("ended\n", 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("distributed 2026.1.99", f"pip install distributed=={version('distributed')}"),
        ("distributed 2019.1.0", "Headway needs distributed>="),
        ("protocol", "(protocol 99)"),
    ],
)
def test_a_worker_of_another_version_is_refused(site, tmp_path, change, message):
    if change == "protocol":
        (tmp_path / "sitecustomize.py").write_text(
            "from headway.model import messages\nmessages.PROTOCOL = 99\n"
        )
    else:
        (info := tmp_path / "distributed-0.dist-info").mkdir()
        (info / "METADATA").write_text("Name: {}\nVersion: {}\n".format(*change.split()))

    result = site(
        "worker", "start", "--join", site.ticket, env={"PYTHONPATH": str(tmp_path)}, code=3
    )

    assert message in result.stderr
    assert list(site.workers) == ["a"]


@pytest.mark.parametrize(
    ("field", "code", "message"),
    [
        ("cluster", 3, "Make a new ticket"),
        ("scheduler", 3, "not the cluster that this ticket is for"),
        ("key", 2, "keys are damaged"),
        ("authority", 2, "keys are damaged"),
        ("address", 2, "is damaged"),
        ("headway_ticket", 2, "is not a ticket"),
    ],
)
def test_a_ticket_that_is_wrong_says_how(site, tmp_path, field, code, message):
    wrong = (site.home / "keys" / "api.pem").read_text() if field == "scheduler" else "x"
    (path := tmp_path / "t").write_text(json.dumps(ticket_of(site) | {field: wrong}))
    path.chmod(0o600)

    assert message in site("worker", "start", "--join", path, code=code).stderr


def test_a_ticket_survives_windows_and_replaces_no_other_file(site, laptop):
    laptop("login", site.login)
    made = laptop("cluster", "ticket", "-").stdout
    (copy := laptop.folder / "ticket.txt").write_text(made, "utf-16", newline="\r\n")
    assert laptop.json("cluster", "revoke", copy)["id"] == json.loads(made)["id"]

    (notes := laptop.folder / "notes.txt").write_text("precious")
    assert "is not a ticket" in laptop("cluster", "ticket", notes, code=2).stderr
    assert "Cannot write" in laptop("cluster", "ticket", "missing/ticket", code=2).stderr
    assert [each["id"] for each in laptop.json("cluster", "tickets")] == [ticket_of(site)["id"]]


def test_an_address_that_cannot_be_used_is_named_and_opens_nothing(lab):
    def start(*options):
        return lab("cluster", "start", "--host", *options, code=2).stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        for option in ("--port", "--api-port"):
            assert "it is in use" in start("127.0.0.1", "--port", 0, option, taken.getsockname()[1])
    assert "no one address" in start("0.0.0.0")
    assert "not an address of this machine" in start("192.0.2.1")

    assert psutil.Process(lab.server_pid).net_connections("inet") == []
    assert "no cluster" in lab("cluster", "ticket", "t", code=3).stderr


def test_a_server_whose_port_is_taken_says_so_and_opens_it_once_it_is_free(lab):
    port = urlsplit(lab.open("--cpus", 1).cluster["url"]).port
    lab("server", "stop")

    with socket.create_server(("127.0.0.1", port)):
        lab("run", "true")
        assert "in use" in until(lambda: lab.cluster["problem"])

    until(lambda: lab.cluster["state"] == "running")
