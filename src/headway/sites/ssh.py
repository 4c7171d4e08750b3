"""Hosts that are reached by SSH. A pilot is a session of processes that outlives its connection."""

from collections.abc import Mapping

from headway.model.sites import Phase, PilotTerms
from headway.sites.adapter import Adapter, Report

# The session's leader has the pilot's tag among its arguments, and lives as long as the pilot.
_LEADER = b"""#!/bin/sh
trap : TERM HUP
echo $$ > pid.new && mv pid.new pid
sh ./pilot.sh
echo $? > status
"""
_START = (
    'cd "$1" || exit; setsid sh ./leader.sh "$1." > log 2>&1 < /dev/null & '
    "for _ in $(seq 100); do [ -e pid ] && exec cat pid; sleep 0.1; done; cat log >&2; exit 1"
)
_IS_ALIVE = 'grep -qsF "$tag." "/proc/$pid/cmdline"'
_SURVEY = (
    'for tag; do pid=$(cat "$tag/pid" 2>/dev/null) || continue; '
    f'if {_IS_ALIVE}; then state=alive; else state=$(cat "$tag/status" 2>/dev/null); fi; '
    'printf "%s\\t%s\\t%s\\n" "$tag" "$pid" "$state"; done'
)
_SIGNAL = (
    f'tag=$1 pid=$2; if {_IS_ALIVE}; then kill -s "$3" -- "-$pid"; kill -s CONT -- "-$pid"; fi; :'
)


class Ssh(Adapter):
    @staticmethod
    def read_allocation(environment: Mapping[str, str]) -> None:
        """A host grants nothing: the pilot's options say what its worker offers."""

    def files(self, pilot: PilotTerms) -> dict[str, bytes]:
        return super().files(pilot) | {"leader.sh": _LEADER}

    async def list_pilots(self, ids: list[int]) -> list[Report]:
        output = await self.shell.run("Looking for pilots", _SURVEY, *map(self.tag, ids))
        return [self._report(pilot, *fields) for pilot, fields in self.rows(output, 2)]

    async def submit(self, pilot: PilotTerms, folder: str) -> str:
        output = await self.shell.run("Starting it", _START, self.tag(pilot.id))
        return f"{self.shell.gateway}:{output.strip()}"

    async def cancel(self, report: Report, force: bool) -> None:
        tag = self.tag(report.pilot)
        pid = report.batch_id.rpartition(":")[2]
        await self.shell.run("Ending it", _SIGNAL, tag, pid, "KILL" if force else "TERM")

    def _report(self, pilot: int, pid: str, state: str) -> Report:
        host = self.shell.gateway
        id = f"{host}:{pid}"
        if state == "alive":
            return Report(pilot, id, Phase.RUNNING)
        how = f"ended with status {state}" if state else "is gone"
        return Report(pilot, id, Phase.GONE, f"Its process on {host} {how}.")
