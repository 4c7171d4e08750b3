from http.client import HTTPSConnection
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.end_to_end.driver import UNTIL_RELEASED, until
from tests.end_to_end.lab import trusting_anyone


def test_the_metrics_follow_what_happens(lab):
    worker = lab.open().join("far", options=["--no-shared-fs", "--gpus", 1])
    url, token = urlsplit(lab.cluster["url"]), lab.json("user", "add", "scraper")["token"]

    def scrape():
        connection = HTTPSConnection(url.hostname, url.port, context=trusting_anyone())
        connection.request("GET", "/api/v1/metrics", headers={"Authorization": f"Bearer {token}"})
        with connection.getresponse() as response:
            assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return {
            " ".join([x.name.removeprefix("headway_"), *x.labels.values()]): x.value
            for x in samples
        }

    (lab.folder / "data").write_bytes(bytes(12_345))
    (lab.folder / "sites.toml").write_text('[sites.campus]\nkind = "slurm"\nmax_pilots = 0')
    lab("site", "apply", "sites.toml")
    lab("run", "--sandbox", "--input", "data", "false", code=1)
    lab("run", "--sandbox", "--array", "1-200", "true")
    lab("run", "--sandbox", "./never-starts", code=125)
    job = lab.shell(UNTIL_RELEASED, "--sandbox", "--array", "1-5", "--grace", "1s")
    until(lambda: lab.state(job) == "running")
    lab("book", "--from", "now", "--for", "1h")
    until(lambda: lab.state(job) == "paused")

    expected = {
        "queue_depth": 4,
        "jobs paused": 1,
        "attempts_total exit": 1,
        "task_wait_seconds_count": 203,
        "task_wait_seconds_bucket 600.0": 203,
        "preemptions_total pause": 1,
        "steals_total": 0,
        "moved_bytes_total": 12_345,
        "resource_used cpus far": 1,
        "resource_used gpus far": 0,
        "resource_capacity gpus far": 1,
        "pilots campus queued": 0,
        "promises_at_risk booking": 0,
    }
    found = scrape()
    assert {name: found.get(name) for name in expected} == expected

    worker.terminate()
    until(lambda: scrape()["promises_at_risk booking"] == 1)
