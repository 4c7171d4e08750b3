"""A user's own Dask cluster. A pilot is a long task on it, which starts a worker.

The server never connects to that cluster. A *helper* process does, under the user's Python, and
outlives the server as a batch system would. It is started by the first request, and ends when it
has no pilots.

site_keys       the rules for the keys that name the cluster
request         the command that takes one request to a site's helper, and starts that if need be
slurm_jobs      finding those of dask-jobqueue's jobs that will never bring a worker
launch          the script that the user's Python runs
headway_helper  the helper, which imports nothing of Headway's
"""

import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from math import inf
from typing import Any

from headway.model.errors import BadInputError
from headway.model.sites import Phase, PilotTerms, Site
from headway.sites.adapter import Adapter, Allocation, Report
from headway.sites.dask.headway_helper.protocol import GRANT_VARIABLE, Settings
from headway.sites.dask.site_keys import first_conflict
from headway.sites.dask.slurm_jobs import find_failures
from headway.sites.errors import CANNOT_RUN, SiteError, SiteFullError, quote
from headway.sites.overhead import worker_memory
from headway.sites.slurm_reasons import SUBMIT_LIMITS

_REQUEST = '"$1" -P -m headway.sites.dask.request'


class Dask(Adapter):
    reads_its_folder = False

    @staticmethod
    def check(site: Site) -> None:
        if conflict := first_conflict(site):
            raise BadInputError(conflict)

    @staticmethod
    def read_allocation(environment: Mapping[str, str]) -> Allocation:
        grant = json.loads(environment[GRANT_VARIABLE])
        return Allocation(
            cpus=grant["cpus"],
            memory=grant["memory"],
            gpus=",".join(grant["gpus"]),
            end=min(grant["end"], _end_of_batch_job(environment)),
        )

    async def list_pilots(self, ids: list[int]) -> list[Report]:
        answer = await self._request("list")
        waiting = answer.get("slurm_jobs")
        if waiting and (failures := await find_failures(self.shell, waiting)):
            answer = await self._request("fail_jobs", failures=failures)
        reports = []
        for tag, (phase, detail) in answer["pilots"].items():
            pilot = int(tag.removeprefix(self.prefix))
            reports.append(Report(pilot, tag, Phase(phase), quote(detail)))
        return reports

    async def submit(self, pilot: PilotTerms, folder: str) -> str:
        tag = self.tag(pilot.id)
        answer = await self._request("submit", tag=tag, folder=folder)
        if not (refusal := answer.get("refusal")):
            return tag
        if limit := re.search("|".join(SUBMIT_LIMITS), refusal):
            raise SiteFullError(f"Slurm says {limit[0]}.")
        raise SiteError(quote(refusal), CANNOT_RUN)

    async def cancel(self, report: Report, force: bool) -> None:
        await self._request("cancel", tag=self.tag(report.pilot))

    async def clear(self, pilot: int, report: Report | None) -> str:
        try:
            answer = await self._request("clear", tag=self.tag(pilot))
        finally:
            await super().clear(pilot, report)
        return quote(answer["log"])

    async def _request(self, operation: str, **arguments: object) -> dict[str, Any]:
        request = {"settings": self._settings(), "operation": operation, "arguments": arguments}
        output = await self.shell.run(
            "Dask's helper", _REQUEST, sys.executable, stdin=json.dumps(request).encode()
        )
        answer: dict[str, Any] = json.loads(output)
        if "error" in answer:
            raise SiteError(quote(answer["error"]), None)
        return answer

    def _settings(self) -> Settings:
        """A site whose settings change gets a new helper, and the old one sees its pilots out."""
        site = self.site
        settings = Settings(
            name="",
            python=site.python,
            address=site.address,
            scheduler_file=site.scheduler_file,
            cluster=site.cluster,
            cluster_args=site.cluster_args,
            tls_ca_file=site.tls_ca_file,
            tls_cert=site.tls_cert,
            tls_key=site.tls_key,
            cpus=site.cpus,
            memory=site.memory,
            gpus=site.gpus,
            lifetime=site.lifetime,
            poll=site.poll,
            env=site.env,
        )
        terms = json.dumps([settings, site.folder, site.pass_env], sort_keys=True)
        digest = sha256(terms.encode()).hexdigest()
        settings["name"] = f"{self.prefix}{site.name}-{digest[:8]}"
        if site.memory:  # This comes last, so that a helper keeps its name through an upgrade.
            settings["memory"] = site.memory + worker_memory(site.cpus)
        return settings


def _end_of_batch_job(environment: Mapping[str, str]) -> float:
    """When the batch job ends that the Dask worker runs in, if its system is a kind of site."""
    from headway.sites import ADAPTERS  # That table imports this module.

    for adapter in ADAPTERS.values():
        with suppress(KeyError, ValueError, OSError):
            if adapter is not Dask and (allocation := adapter.read_allocation(environment)):
                return allocation.end
    return inf
