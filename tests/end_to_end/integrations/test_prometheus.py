"""A real Prometheus, set up as the manual says."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, until
from tests.end_to_end.lab import trusting_anyone

MANUAL = Path(__file__).parents[3] / "docs/web.md"


@pytest.fixture(autouse=True)
def _installed():
    if not shutil.which("prometheus"):
        (pytest.fail if os.environ.get("HEADWAY_TEST_AS_ROOT") else pytest.skip)("no Prometheus")


@pytest.fixture
def busy(lab):
    """A cluster with a GPU, a site, and jobs that have failed, succeeded, and are running."""
    lab.open().join("far", options=["--gpus", 1])
    (lab.folder / "sites.toml").write_text('[sites.campus]\nkind = "slurm"\nmax_pilots = 0')
    lab("site", "apply", "sites.toml")
    lab("run", "false", code=1)
    lab("run", "--array", "1-20", "true")
    job = lab.shell(UNTIL_RELEASED, "--array", "1-5", "--gpus", 1)
    until(lambda: lab.state(job) == "running")
    (lab.folder / "headway.token").write_text(
        lab("user", "add", "prometheus", "--read-only").stdout
    )
    return lab


@contextmanager
def prometheus(lab):
    """Yields a function that waits for a query to have a value, and returns that.

    No query but `up` has one after a scrape that took longer than the interval.
    """
    (config,) = re.findall(r"(?s)```yaml\n(.*?)```", MANUAL.read_text())
    config = config.replace("gpu1.lab.example:8787", urlsplit(lab.cluster["url"]).netloc)
    (lab.folder / "prometheus.yml").write_text("global: { scrape_interval: 1s }\n" + config)
    shutil.copy(lab.home / "keys/api.pem", lab.folder)
    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        "--web.listen-address=127.0.0.1:0",
    ]
    with psutil.Popen(["prometheus", *options], cwd=lab.folder) as process:
        try:
            listening = until(lambda: [x for x in process.net_connections() if not x.raddr])
            yield lambda query: until(lambda: _values(listening[0].laddr.port, query))[0]
        finally:
            process.terminate()


def _values(port, query):
    url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}"
    with suppress(OSError), build_opener(ProxyHandler({})).open(url) as response:
        return [float(each["value"][1]) for each in json.load(response)["data"]["result"]]
    return []


def test_prometheus_scrapes_the_metrics_and_follows_a_restart(busy):
    with prometheus(busy) as value:
        until(lambda: value("up") == 1)
        assert value("headway_queue_depth") == 4
        assert value('headway_attempts_total{result="succeeded"}') == 20
        assert value('headway_resource_used{worker="far",resource="gpus"}') == 1
        assert value('headway_site_ready{site="campus"}') == 1
        assert 0 < value("histogram_quantile(0.5, headway_task_wait_seconds_bucket)") < 600

        busy("server", "restart")
        busy.release()
        until(lambda: value("headway_queue_depth") == 0)

        busy("user", "remove", "prometheus")
        until(lambda: value("up") == 0)


def test_promtool_finds_no_fault_in_the_metrics(busy):
    url, token = urlsplit(busy.cluster["url"]), (busy.folder / "headway.token").read_text().strip()
    connection = HTTPSConnection(url.hostname, url.port, context=trusting_anyone())
    connection.request("GET", "/api/v1/metrics", headers={"Authorization": f"Bearer {token}"})
    with connection.getresponse() as response:
        metrics = response.read().decode()

    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=metrics, text=True, capture_output=True
    )

    assert "headway_queue_depth 4" in metrics
    assert (checked.returncode, checked.stderr) == (0, "")
