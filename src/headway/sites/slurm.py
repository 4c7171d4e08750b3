"""Slurm, through `sbatch`, `squeue` and `scancel`. A pilot's tag is its job's name.

Two clusters may use the same number, so the id of a job that went to a named one is `123@cluster`.
"""

import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import ceil, inf

from msgspec.structs import replace

from headway.model.errors import BadInputError
from headway.model.sites import Phase, PilotTerms, Site
from headway.sites import slurm_options
from headway.sites import slurm_reasons as reasons
from headway.sites.adapter import Adapter, Allocation, Report
from headway.sites.errors import SiteError, SiteFullError, quote
from headway.sites.overhead import DISK_PER_CACHE_BYTE, check_cache_fits, mebibytes, worker_memory
from headway.sites.slurm_limits import read_limits
from headway.sites.slurm_queue import (
    ONLY_STATED_CLUSTERS,
    Job,
    Queue,
    are_several,
    read_queue,
    read_siblings,
)

_SQUEUE_SECONDS = 20
_SBATCH_SECONDS = 50
_TIMED_OUT = 124
_NO_LAUNCH = " Its node could not open its log, as when it lacks the site's folder."

# This prints sbatch's errors, its status, and its answer. The answer is also kept in the file
# `job`, which is empty while the outcome is not known. At a full controller sbatch would sleep and
# retry for two minutes, so it is ended as soon as it says so.
_SBATCH = (
    'cd "$1" && shift || exit; '
    f"{{ sh -c 'echo $$; exec timeout {_SBATCH_SECONDS} sbatch \"$@\" 2>&1 > job' "
    'sh "$@" --chdir="$PWD" pilot.sh; printf "\\nstatus %s\\n" $?; } | '
    '{ read -r pid; while read -r line; do printf "%s\\n" "$line"; '
    'case $line in *retrying*) kill "$pid" ;; esac; done; }; cat job'
)
_ANSWERS = (
    'for tag; do [ -e "$tag/job" ] && printf "%s\\t%s\\n" "$tag" "$(cat "$tag/job")"; done; :'
)
_ANSWER = r"(?m)^([0-9]+)(?:;(\S+))?$"


class Slurm(Adapter):
    @staticmethod
    def check(site: Site) -> None:
        slurm_options.check(site)
        check_cache_fits(site)

    @staticmethod
    def read_allocation(environment: Mapping[str, str]) -> Allocation:
        cpus = int(environment["SLURM_CPUS_ON_NODE"])
        gpus = environment.get("CUDA_VISIBLE_DEVICES", "")
        memory = None
        for unit, count in (("NODE", 1), ("CPU", cpus), ("GPU", len(gpus.split(",")))):
            if megabytes := int(environment.get(f"SLURM_MEM_PER_{unit}", 0)) * count:
                memory = megabytes * 2**20
                break
        return Allocation(cpus=cpus, memory=memory, gpus=gpus, end=_job_end(environment))

    def files(self, pilot: PilotTerms) -> dict[str, bytes]:
        """Slurm does not tell a job how much disk it asked for, so the script limits the cache."""
        site = self.site
        if site.disk and site.cache_size is None:
            pilot = replace(pilot, site=replace(site, cache_size=site.disk // DISK_PER_CACHE_BYTE))
        return super().files(pilot)

    async def list_pilots(self, ids: list[int]) -> list[Report]:
        clusters = slurm_options.clusters(self.site)
        queue = await read_queue(self.shell, clusters)
        jobs = self._by_pilot(queue.jobs)
        if not clusters and any(job.is_federated for job in jobs.values()):
            jobs = self._by_pilot([*queue.jobs, *await read_siblings(self.shell)])
        if are_several(clusters):
            await self._check_none_is_hidden([id for id in ids if id not in jobs], queue)
        lowered = await self._lower_memory(jobs.values())
        return [_report(pilot, job, job in lowered) for pilot, job in jobs.items()]

    async def submit(self, pilot: PilotTerms, folder: str) -> str:
        try:
            self.check(self.site)  # An earlier release may have stored it.
        except BadInputError as error:
            raise SiteError(f"Its site file is at fault. {error}", 1) from None
        if (memory := self._stated_memory()) is None:
            return await self._sbatch(pilot, folder, None)
        try:
            return await self._sbatch(pilot, folder, self._with_overhead(memory))
        except SiteError as error:
            if error.code is None or not re.search(reasons.TOO_MUCH_MEMORY, str(error)):
                raise
        # The stated memory may be all that a node has, or that a limit allows.
        return await self._sbatch(pilot, folder, memory)

    async def cancel(self, report: Report, force: bool) -> None:
        """The name keeps another job safe, should it have the same number by now."""
        id, _, cluster = report.batch_id.partition("@")
        try:
            await self._run("scancel", cluster, f"--name={self.tag(report.pilot)}", id)
        except SiteError as error:
            if not re.search(reasons.ALREADY_OVER, str(error)):
                raise

    def _stated_memory(self) -> int | None:
        """The mebibytes that a pilot's tasks are to have, unless Slurm or `submit_args` decide."""
        if self.site.memory and not slurm_options.asks_for_memory(self.site):
            return mebibytes(self.site.memory)
        return None

    def _with_overhead(self, memory: int) -> int:
        return memory + mebibytes(worker_memory(self.site.cpus))

    async def _sbatch(self, pilot: PilotTerms, folder: str, memory: int | None) -> str:
        options = self._sbatch_options(pilot, folder, memory)
        line = ONLY_STATED_CLUSTERS + _SBATCH
        output = await self.shell.run("sbatch", line, self.tag(pilot.id), *options)
        errors, _, rest = output.rpartition("\nstatus ")
        status, _, answer = rest.partition("\n")
        if found := re.findall(_ANSWER, answer):
            return _batch_id(*found[-1])
        error = await self._refusal(errors + "\n" + answer, int(status))
        if error.code is not None and are_several(slurm_options.clusters(self.site)):
            await self.shell.run("Removing a file", 'rm -f "$1/job"', self.tag(pilot.id))
        raise error

    def _sbatch_options(self, pilot: PilotTerms, folder: str, memory: int | None) -> list[str]:
        site = self.site
        tag = self.tag(pilot.id)
        defaults = {
            "cpus-per-task": site.cpus,
            "mem": memory and f"{memory}M",
            "gres": site.gpus and f"gpu:{site.gpus}",
            "tmp": site.disk and f"{mebibytes(site.disk)}M",
            "time": site.lifetime and ceil(site.lifetime / 60),
            "comment": tag,
            "nodes": 1,
            "ntasks": 1,
        }
        fixed = {
            "account": self.credential.account,
            "clusters": slurm_options.clusters(site),
            "job-name": tag,
            "output": f"{folder.replace('%', '%%')}/log",
        }
        # Of two values for an option, sbatch takes the last. If the last of submit_args lacks its
        # value, it takes the first --parsable, and none of the options by which the job is found.
        return [
            *_long_options(defaults),
            "--no-requeue",
            *site.submit_args,
            "--parsable",
            *_long_options(fixed),
            "--parsable",
        ]

    async def _refusal(self, said: str, status: int) -> SiteError:
        """Why `sbatch` gave no id."""
        where = f"sbatch on {self.shell.gateway}" if self.shell.gateway else "sbatch"
        if re.search(reasons.CONTROLLER_FULL, said):
            return SiteFullError("Slurm's controller takes no more jobs for now.")
        if limit := re.search("|".join(reasons.SUBMIT_LIMITS), said):
            if not await self._is_zero(reasons.SUBMIT_LIMITS[limit[0]]):
                return SiteFullError(f"Slurm says {limit[0]}.")
            remedy = "Use another account, QOS or partition."
            return SiteError(f"Slurm says {limit[0]}, and the limit is 0. {remedy}", status)
        if status == _TIMED_OUT:
            return SiteError(f"{where} did not answer in {_SBATCH_SECONDS}s.", None)
        if status == 0:
            return SiteError(f"{where} gave no id: {quote(said)}", None)
        text = reasons.with_hint(f"{where} failed: {quote(said) or f'status {status}.'}")
        return SiteError(text, None if re.search(reasons.NO_ANSWER, said) else status)

    async def _is_zero(self, field: str) -> bool:
        """Whether the only limits of this kind that the user has reached are 0.

        Such a limit closes an account or a QOS, and is refused in the same words as any other.
        """
        limits = await read_limits(self.shell, slurm_options.clusters(self.site).split(","), field)
        return {limit.most for limit in limits if limit.used >= limit.most} == {0}

    def _by_pilot(self, jobs: list[Job]) -> dict[int, Job]:
        """Each pilot's job, of the copies that a federation has."""
        found = {}
        for job in sorted(jobs, key=_relevance):
            ours = re.fullmatch(f"{self.prefix}([0-9]+)", job.name)
            if ours and not job.was_refused:
                found[int(ours[1])] = job
        return found

    async def _check_none_is_hidden(self, unlisted: list[int], queue: Queue) -> None:
        """Raise `SiteError` if one of these pilots may be on a cluster that has not answered."""
        if not unlisted:
            return
        output = await self.shell.run("Reading its files", _ANSWERS, *map(self.tag, unlisted))
        for _, (answer,) in self.rows(output, 1):
            found = re.match(_ANSWER, answer)
            silent = {found[2]} - queue.answered if found and found[2] else queue.silent
            if silent:
                text = f"The cluster {min(silent)} does not answer. {quote(queue.errors)}"
                raise SiteError(text.strip(), None)

    async def _lower_memory(self, jobs: Iterable[Job]) -> list[Job]:
        """Give up the worker's memory in each job that it may block for ever, and return those."""
        if (stated := self._stated_memory()) is None:
            return []
        asked = self._with_overhead(stated)
        waiting = [job for job in jobs if job.is_waiting and job.memory == f"{asked}M"]
        blocked = [job for job in waiting if _is_too_large(job)]
        behind = [x for x in waiting if re.fullmatch(reasons.MEMORY_LIMIT_OF_ALL_JOBS, x.reason)]
        if behind:  # The reason is the same whether other jobs fill the limit or one job passes it.
            limits = await read_limits(self.shell, {job.cluster for job in behind}, "mem")
            if any(stated <= limit.most < asked for limit in limits):
                blocked += behind
        lowered = []
        for job in blocked:
            with suppress(SiteError):
                change = (f"JobId={job.id}", f"MinMemoryNode={stated}")
                await self._run("scontrol", job.cluster, "update", *change)
                lowered.append(job)
        return lowered

    async def _run(self, program: str, cluster: str, *arguments: str) -> None:
        command = [program, *_long_options({"clusters": cluster}), *arguments]
        await self.shell.run(program, ONLY_STATED_CLUSTERS + '"$@"', *command)


def _report(pilot: int, job: Job, was_lowered: bool) -> Report:
    id = _batch_id(job.id, job.cluster)
    if job.is_revoked:
        return Report(pilot, id, Phase.NOTED, "Another cluster of the federation has taken it.")
    reason = "" if job.reason == "None" else f" ({job.reason})"
    detail = f"Slurm says {job.state}{reason}."
    if job.has_ended:
        if job.reason == "JobLaunchFailure":
            detail += _NO_LAUNCH
        return Report(pilot, id, Phase.GONE, detail)
    if not job.is_waiting:
        return Report(pilot, id, Phase.RUNNING, detail)
    if was_lowered:
        return Report(pilot, id, Phase.QUEUED, f"{detail} It now asks for the site's memory alone.")
    if _is_stuck(job):
        detail = f"Slurm would never start it{reason}."
        return Report(pilot, id, Phase.STUCK, reasons.with_hint(detail))
    return Report(pilot, id, Phase.QUEUED, reasons.with_hint(detail))


def _long_options(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value]


def _batch_id(id: str, cluster: str) -> str:
    return f"{id}@{cluster}" if cluster else id


def _is_stuck(job: Job) -> bool:
    return job.is_waiting and reasons.never_starts(job.reason, job.partitions)


def _is_too_large(job: Job) -> bool:
    """With several partitions the job is not known to be stuck, so its reason must name memory."""
    if _is_stuck(job):
        return bool(re.search(reasons.TOO_MUCH_MEMORY, job.reason))
    return bool(re.fullmatch(reasons.MEMORY_LIMIT_OF_ONE_JOB, job.reason))


def _relevance(job: Job) -> tuple[bool, ...]:
    """A running job beats one that may start, which beats one that cannot or has ended."""
    return not job.is_revoked, not job.has_ended, not job.is_waiting, not _is_stuck(job)


def _job_end(environment: Mapping[str, str]) -> float:
    """When the Slurm job ends, or infinity if that cannot be found out.

    SLURM_JOB_END_TIME came with Slurm 23.02, so `squeue` is asked where it is missing. It may be
    configured for another cluster, on which only the name tells that a job is not this one.
    """
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        end = environment.get("SLURM_JOB_END_TIME") or subprocess.check_output(
            [
                *("squeue", "--noheader", "--format=%e"),
                f"--jobs={environment['SLURM_JOB_ID']}",
                f"--name={environment['SLURM_JOB_NAME']}",
            ],
            env={**environment, "SLURM_TIME_FORMAT": "%s"},
            timeout=_SQUEUE_SECONDS,
        )
        return int(end)
    return inf
