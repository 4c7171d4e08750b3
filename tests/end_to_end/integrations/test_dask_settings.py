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


def test_settings_that_dask_cannot_read_stop_nothing(lab, settings, tmp_path):
    for name in ("DASK_CONFIG", "DASK_ROOT_CONFIG"):
        lab.env[name] = str(tmp_path / name)
    for path in (settings / "dask.yaml", tmp_path / "DASK_CONFIG", tmp_path / "DASK_ROOT_CONFIG"):
        path.write_text("distributed: [")
    lab.env["DASK_INTERNAL_INHERIT_CONFIG"] = "damaged"
    (root := tmp_path / "root").mkdir()
    (root / "in").write_text("data\n")

    lab.open("--name", "near").join("far", options=["--root", f"data={root}"])

    # The server's own worker imports Dask only for such an input.
    reads = ("--on", "near", "--input", "data:in", "--shell", "cat $HEADWAY_ROOT_DATA/in")
    assert lab("run", *reads).stdout == "data\n"
    lab("server", "restart")
    assert lab("run", "--on", "far", "echo", "ran").stdout == "ran\n"
