"""The settings of a user's own Dask reach their tasks, and nothing of Headway's."""

import sys

import pytest

SETTINGS = """
scheduler-address: tcp://127.0.0.1:1
distributed:
  comm:
    require-encryption: true
    compression: no-such-method
    timeouts: {connect: 1ms}
    tls:
      ciphers: NO-SUCH-CIPHER
      max-version: 1.2
      ca-file: /missing/ca.pem
      scheduler: {cert: /missing/cert.pem, key: /missing/key.pem}
  scheduler: {allowed-imports: [], worker-ttl: 1ms, preload: ["raise SystemExit"]}
  worker:
    memory: {target: most}
    lifetime: {duration: 1ms}
  logging: {distributed: loud}
"""
SHOW = "import dask; print(*map(dask.config.get, ['scheduler-address', 'array.chunk-size']))"


@pytest.fixture
def settings(lab, tmp_path):
    """The folder of the user's settings, as every process of the cluster finds it."""
    lab.env["HOME"] = str(tmp_path)
    (folder := tmp_path / ".config/dask").mkdir(parents=True)
    return folder


def test_files_and_variables_reach_only_tasks(lab, settings):
    (settings / "distributed.yaml").write_text(SETTINGS)
    lab.env["DASK_DISTRIBUTED__COMM__TLS__CIPHERS"] = "NOR-THIS-ONE"
    lab.env["DASK_ARRAY__CHUNK_SIZE"] = "7MiB"

    lab.open("--name", "near").join("far")

    for worker in ("near", "far"):
        shown = lab("run", "--on", worker, "--", sys.executable, "-c", SHOW).stdout
        assert shown == "tcp://127.0.0.1:1 7MiB\n"


def test_a_file_that_dask_cannot_read_is_named_until_it_is_fixed(lab, settings, tmp_path):
    (path := settings / "dask.yaml").write_text("distributed: [")
    (root := tmp_path / "root").mkdir()
    (root / "in").write_text("data\n")
    lab("server", "start", "--name", "near")
    assert lab("run", "echo", "ran").stdout == "ran\n"
    start = ("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
    assert f"'{path}' is malformed" in lab(*start, code=4).stderr

    path.write_text(SETTINGS)
    lab(*start)
    lab("cluster", "ticket", lab.ticket)
    lab.join("far", options=["--root", f"data={root}"])

    path.write_text("distributed: [")
    assert f"'{path}' is malformed" in lab("server", "restart", code=3).stderr
    assert (worker := lab.start_worker()).wait(60) == 4
    assert f"'{path}' is malformed" in lab.said(worker)
    # The server's own worker imports Dask only for such an input.
    reads = ("--on", "near", "--input", "data:in", "--shell", "cat $HEADWAY_ROOT_DATA/in")
    assert f"'{path}' is malformed" in lab("run", *reads, code=125).stderr

    path.write_text(SETTINGS)
    assert lab("run", *reads).stdout == "data\n"
    lab("server", "restart")
    assert lab("run", "--on", "far", "echo", "ran").stdout == "ran\n"
