"""The environment of an attempt: its submitter's, with Headway's additions and corrections."""

import os
import sys

from headway.model.commands import Command
from headway.model.environment import part_limits, thread_limits, visible_devices, with_defaults
from headway.model.files import root_variable
from headway.model.gpus import GpuNeeds, GpuSpec
from headway.model.messages import Profile, Terms
from headway.worker.processes.trees import MARK, mark_of
from headway.worker.state.events import Spawn

CHECKPOINT_VARIABLE = b"HEADWAY_CHECKPOINT_DIR"

_TEMPORARY_FOLDERS = ("TMPDIR", "TMP", "TEMP")


def part_of(terms: Terms, profile: Profile) -> tuple[GpuNeeds, GpuSpec] | None:
    """The part of a GPU that a task has, and what that GPU is. One job's tasks can differ."""
    if not (terms.gpus and terms.needs.each_gpu.is_part):
        return None
    return terms.needs.each_gpu, profile.offer.spec_of(terms.gpus[0])


def of_job(command: Command, terms: Terms, profile: Profile) -> dict[bytes, bytes]:
    """The variables that all of a job's tasks have on one worker, if they have the same part."""
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in command.env.items()}
    # Python holds back what it prints to a pipe, and loses it when it is killed.
    defaults = {"PYTHONUNBUFFERED": "1"}
    if command.cpus_stated or command.columns is not None:
        defaults |= thread_limits(env, terms.needs.cpus)
    if terms.needs.gpus:  # CUDA would otherwise number them by speed, and NVML does not.
        defaults["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if part := part_of(terms, profile):
        defaults |= part_limits(env, *part)
    for name in _TEMPORARY_FOLDERS:
        if name.encode() not in command.env_stated and _is_unusable(env.get(name, "")):
            del env[name]
            defaults[name] = _own_temporary_folder()
    for name in profile.lent:
        env.pop(name, None)
    env = with_defaults(env, defaults | profile.lent)
    env |= {"HEADWAY_WORKER": profile.name, "HEADWAY_CPUS": str(terms.needs.cpus)}
    env["HEADWAY_PYTHON"] = sys.executable
    roots = {root_variable(name): os.fsencode(path) for name, path in profile.roots.items()}
    return {os.fsencode(name): os.fsencode(value) for name, value in env.items()} | roots


def of_attempt(spawn: Spawn, command: Command, profile: Profile, mark: str) -> dict[bytes, bytes]:
    """The variables that tell one attempt who and where it is."""
    job, index, attempt = spawn.key
    env = {
        b"PWD": spawn.workspace.cwd or command.cwd,
        b"HEADWAY_JOB_ID": b"%d" % job,
        b"HEADWAY_TASK_INDEX": b"%d" % index,
        b"HEADWAY_ATTEMPT": b"%d" % attempt,
        MARK.encode(): mark_of(mark, spawn.key).encode(),
    }
    for name, value in visible_devices(spawn.gpus, profile.offer.rocm).items():
        env[name.encode()] = value.encode()
    if spawn.terms.nodes or command.nodes_stated:
        env[b"HEADWAY_NODE_RANK"] = b"%d" % spawn.terms.rank
        env[b"HEADWAY_NODES"] = ",".join(spawn.terms.nodes or [profile.name]).encode()
    if command.numbered_indexes:
        env[b"HEADWAY_TASK_NUMBER"] = b"%d" % command.number_of(index)
    if folder := checkpoint_folder(spawn):
        env[CHECKPOINT_VARIABLE] = folder
    env.update(spawn.workspace.env)
    return env


def checkpoint_folder(spawn: Spawn) -> bytes | None:
    if not spawn.terms.checkpoints:
        return None
    in_place = b"%s/%d" % (spawn.grant.checkpoints, spawn.key.task)
    return spawn.workspace.env.get(CHECKPOINT_VARIABLE, in_place)


def _own_temporary_folder() -> str:
    """The worker's temporary folder.

    There is always one, since a script that ends with `rm -r "$TMPDIR"/x*` must not find it unset.
    """
    own = os.environ.get("TMPDIR", "")
    return own if os.path.isabs(own) and not _is_unusable(own) else "/tmp"


def _is_unusable(folder: str) -> bool:
    """Whether a full path names no folder that can be written here."""
    return os.path.isabs(folder) and not os.access(os.path.join(folder, "."), os.W_OK)
