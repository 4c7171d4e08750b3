"""`snakemake --executor headway`. Snakemake finds this package by its name.

Each of Snakemake's jobs becomes one of Headway's. It uses only what `import headway` gives.
"""

import os
import shlex
import signal
import time
import warnings
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from fractions import Fraction
from math import inf
from pathlib import PurePath
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import CommonSettings

import headway

STATUS_SECONDS = 0.5
CANCEL_SECONDS = 30.0
MAX_NAME_LENGTH = 200

_GPU_COUNTS = ("gpu", "gpus", "nvidia_gpu")
_TEXT_RESOURCES = {"headway_on": "on", "headway_booking": "in_", "headway_preempt": "preempt"}

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # Everyone can see a command line, and a job gets its submitter's environment anyway.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        self._client = headway.Client()
        self._watcher = self._client.end_watcher()
        # In a thread, so that no Ctrl-C comes between storing a job and learning its number.
        self._submitter = ThreadPoolExecutor(1)
        self._unfinished: set[Future[headway.Job]] = set()
        self._ended: set[int] = set()
        """Snakemake may list a job as active only after it has been seen to end."""
        self._warned: set[str] = set()
        self._interrupted = -inf
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            with suppress(ValueError):  # Snakemake's API may be used from any thread.
                signal.signal(signal.SIGINT, self._interrupt)

    def run_job(self, job: JobExecutorInterface) -> None:
        command = self._revalidate_inputs_line(job) + self.format_job_exec(job)
        options = _options(job) | {"env": self.envvars()}
        if any(job.resources.get(name) == 0 for name in _GPU_COUNTS):
            self._warn(
                f"Headway: {job.name} gets no GPU, since it has gpu=0. Snakemake rounds numbers, "
                'so write a part of a GPU in quotes: gpu="0.25".'
            )
        submission = self._submitter.submit(self._submit, job.name, command, options)
        self._unfinished.add(submission)
        try:
            id = submission.result().id
        except (headway.RefusedError, headway.BadInputError) as error:
            self._unfinished.discard(submission)
            self.report_job_error(SubmittedJobInfo(job), f"Headway refused it: {error}\n")
        except headway.HeadwayError as error:
            raise WorkflowError(f"Headway: {error}") from None
        else:
            self._watcher.add(id)
            self.logger.info(f"Job {job.jobid} is Headway's job {id}.")
            self.report_job_submission(SubmittedJobInfo(job, str(id), {"submission": submission}))

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Report the jobs that have ended, and yield the others.

        While the server is away, all count as unfinished, since it loses none.
        """
        self.next_seconds_between_status_checks = STATUS_SECONDS
        if not active_jobs:  # Snakemake starts its checks before it calls `__post_init__`.
            return
        try:
            self._ended.update(self._watcher.take(timeout=0))
        except headway.UnavailableError as error:
            self.logger.warning(f"Headway: {error}")
        for info in active_jobs:
            if (id := int(info.external_jobid)) in self._ended:
                self._ended.remove(id)
                if self._report(info):
                    continue
                self._watcher.add(id)
            yield info

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Cancel all unfinished jobs. `active_jobs` is ignored: it is empty during a check."""
        jobs = [each.result() for each in [*self._unfinished] if not each.exception()]
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(16) as pool:
            # The latest go first, so that none starts in the room that an earlier one leaves.
            cancels = {x: pool.submit(x.cancel) for x in sorted(jobs, key=lambda x: -x.id)}
        for job, cancel in cancels.items():
            if error := cancel.exception():
                self.logger.error(f"Headway's job {job.id} could not be cancelled: {error}")

    def _revalidate_inputs_line(self, job: JobExecutorInterface) -> str:
        """Shell code that does for a job's inputs, on its worker, what `_revalidate` does."""
        if not (inputs := [*job.get_wait_for_files()]):
            return ""
        folders = _folders_above([*map(os.path.abspath, inputs), *map(os.path.realpath, inputs)])
        # A file has room for any number of them. Headway revalidates it, as the command names it.
        listing = os.path.relpath(os.path.join(self.tmpdir, f"{job.jobid}.folders"))
        with open(listing, "wb") as file:
            file.writelines(os.fsencode(folder) + b"\n" for folder in folders)
        return f'while read -r d; do true <"$d"; done <{shlex.quote(listing)} 2>/dev/null; '

    def _submit(self, rule: str, command: str, options: dict[str, Any]) -> headway.Job:
        with warnings.catch_warnings(record=True, action="always") as caught:
            job = self._client.submit(command, shell=True, **options)
        for each in caught:
            self._warn(f"Headway, on {rule}: {each.message}")
        return job

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.logger.warning(text)

    def _interrupt(self, *_: object) -> None:
        """Handle Ctrl-C. A second one must not cut short the cancelling that the first began."""
        if time.monotonic() > self._interrupted + CANCEL_SECONDS:
            self._interrupted = time.monotonic()
            raise KeyboardInterrupt

    def _report(self, info: SubmittedJobInfo) -> bool:
        """Report a job's end to Snakemake, and return whether that was done.

        It is not if the job has been retried since, or the server has gone.
        """
        job: headway.Job = info.aux["submission"].result()
        try:
            if not (state := job.state).finished:
                return False
            failure = None if state == headway.State.SUCCEEDED else self._failure(job, info)
        except headway.UnavailableError:
            return False
        except headway.NotFoundError:
            failure = (f"Headway's job {job.id} was pruned before its result was seen.\n", [])
        self._unfinished.discard(info.aux["submission"])
        _revalidate([*info.job.products()])
        if failure:
            message, logs = failure
            self.report_job_error(info, message, aux_logs=logs)
        else:
            self.report_job_success(info)
        return True

    def _failure(self, job: headway.Job, info: SubmittedJobInfo) -> tuple[str, list[str]]:
        """The message for a failed job, and the copy of its log for `--show-failed-logs`."""
        task = job.task(1)
        if task.state == headway.State.FAILED:
            cause = task.message or f"Its exit code was {task.exit_code}."
            text = f"Headway's job {job.id} {task.state} on {task.worker}. {cause}\n"
        else:
            text = f"Headway's job {job.id} was {task.state}.\n"
        if task.stderr_tail:
            text += f"The end of `headway logs {job.id} --stderr`:\n{task.stderr_tail}\n"
        logs = []
        path = os.path.join(".snakemake", "headway_logs", f"{job.id}.log")
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.writelines(job.iter_logs())
                file.writelines(job.iter_logs(stderr=True))
            logs.append(path)
        return text, logs


def _revalidate(paths: list[str]) -> None:
    """Open each folder on the way to these paths, which makes NFS ask its server what is in it.

    It would otherwise say for up to a minute that they are missing, as they were before the job.
    """
    for resolve in (os.path.abspath, os.path.realpath):
        for folder in _folders_above(map(resolve, paths)):
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def _folders_above(paths: Iterable[str]) -> list[PurePath]:
    """Each folder comes before those in it."""
    return sorted({folder for path in paths for folder in PurePath(path).parents})


def _options(job: JobExecutorInterface) -> dict[str, Any]:
    resources = dict(job.resources.items())

    def amount(*names: str) -> int | None:
        for name in (name for name in names if resources.get(name)):
            if not str(resources[name]).isdecimal():
                raise WorkflowError(
                    f"{job.name}: {name} must be a number, not {resources[name]!r}."
                )
            return int(resources[name])
        return None

    cpus = max(job.threads, 1)
    minutes = amount("runtime")
    memory = None
    if per_cpu := amount("mem_mb_per_cpu"):  # This overrides mem_mb, as in Slurm's executor.
        memory = per_cpu * cpus * 10**6
    elif mebibytes := amount("mem_mib"):
        memory = mebibytes << 20
    elif megabytes := amount("mem_mb"):
        memory = megabytes * 10**6
    wildcards = ", ".join(
        f"{k}={v}" for k, v in (getattr(job, "wildcards_dict", None) or {}).items()
    )
    name = "".join(filter(str.isprintable, f"{job.name} {wildcards}"))
    return {
        "name": name.strip()[:MAX_NAME_LENGTH],
        "cpus": cpus,
        "memory": memory,
        "time": minutes and timedelta(minutes=minutes),
        **_gpu_options(job.name, resources),
        **{key: str(resources[x]) for x, key in _TEXT_RESOURCES.items() if resources.get(x)},
    }


def _gpu_options(rule: str, resources: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if gpus := next((resources[name] for name in _GPU_COUNTS if resources.get(name)), None):
        try:
            options["gpus"] = float(Fraction(gpus))
        except (ValueError, ZeroDivisionError):
            raise WorkflowError(f"{rule}: gpu must be a number, not {gpus!r}.") from None
    if memory := resources.get("gpu_mem"):
        options["gpu_memory"] = str(memory)
    elif megabytes := resources.get("gpu_mem_mb"):
        options["gpu_memory"] = megabytes * 10**6
    # A profile may give every rule a model, which is meant only for those that ask for a GPU.
    if options and (model := resources.get("gpu_model")):
        options["gpu_model"] = str(model)
    return options
