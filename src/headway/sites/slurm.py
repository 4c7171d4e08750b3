"""Slurm, through `sbatch`, `squeue` and `scancel`. A pilot's tag is its job's name."""

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from math import ceil, inf

from headway.model.sites import Phase, PilotTerms
from headway.sites.adapter import Adapter, Allocation, Report
from headway.sites.shell import SiteError, quote

# A filter among the user's variables would make the queue seem empty.
_SQUEUE = (
    "unset SQUEUE_ACCOUNT SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_LICENSES; "
    'squeue --noheader --all --states=all --user="$(id -un)" --format="$1"'
)
_SQUEUE_SECONDS = 20
_WAITING = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD"}
_ENDED = {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
    "REVOKED",
}
_NEVER_STARTS = (
    r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|JobHeldAdmin|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|DependencyNeverSatisfied|(QOS|Assoc)Max\w+PerJob\w*|launch failed.*"
)
_NO_LAUNCH = " Its node could not open its log, as when it lacks the site's `folder`."


class Slurm(Adapter):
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

    async def list_pilots(self, ids: list[int]) -> list[Report]:
        output = await self.shell.run("squeue", _SQUEUE, "%j\t%i\t%T\t%r")
        return [_report(pilot, *fields) for pilot, fields in self.rows(output, 3)]

    async def submit(self, pilot: PilotTerms, folder: str) -> str:
        site = self.site
        tag = self.tag(pilot.id)
        terms = {
            "cpus-per-task": site.cpus,
            "mem": site.memory and f"{ceil(site.memory / 2**20)}M",
            "gres": site.gpus and f"gpu:{site.gpus}",
            "time": site.lifetime and ceil(site.lifetime / 60),
            "comment": tag,
        }
        options = [f"--{name}={value}" for name, value in terms.items() if value]
        # Of two values for an option, sbatch takes the last.
        options += ["--nodes=1", "--ntasks=1", "--no-requeue", *site.submit_args]
        if self.credential.account:
            options.append(f"--account={self.credential.account}")
        options += [f"--job-name={tag}", f"--output={folder.replace('%', '%%')}/log", "--parsable"]
        line = 'cd "$1" && shift && sbatch "$@" --chdir="$PWD" pilot.sh'
        output = await self.shell.run("sbatch", line, tag, *options)
        if ids := re.findall(r"(?m)^([0-9]+)(?:;\S+)?$", output):
            return str(ids[-1])
        raise SiteError(f"sbatch gave no id: {quote(output)}", 0)

    async def cancel(self, report: Report, force: bool) -> None:
        await self.shell.run("scancel", 'scancel "$1"', report.batch_id)


def _job_end(environment: Mapping[str, str]) -> float:
    """When the Slurm job ends, or infinity if that cannot be found out.

    SLURM_JOB_END_TIME came with Slurm 23.02, so `squeue` is asked where it is missing.
    """
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        end = environment.get("SLURM_JOB_END_TIME") or subprocess.check_output(
            ["squeue", "--noheader", "--jobs", environment["SLURM_JOB_ID"], "--format=%e"],
            env={**environment, "SLURM_TIME_FORMAT": "%s"},
            timeout=_SQUEUE_SECONDS,
        )
        return int(end)
    return inf


def _report(pilot: int, id: str, state: str, reason: str) -> Report:
    detail = f"Slurm says {state}." if reason == "None" else f"Slurm says {state} ({reason})."
    if state in _ENDED:
        if reason == "JobLaunchFailure":
            detail += _NO_LAUNCH
        return Report(pilot, id, Phase.GONE, detail)
    if state not in _WAITING:
        return Report(pilot, id, Phase.RUNNING, detail)
    if re.fullmatch(_NEVER_STARTS, reason):
        hint = " Try a shorter `lifetime`." if re.search("Time|Wall", reason) else ""
        return Report(pilot, id, Phase.STUCK, f"Slurm would never start it ({reason}).{hint}")
    return Report(pilot, id, Phase.QUEUED, detail)
