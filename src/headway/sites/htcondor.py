"""HTCondor, through its `condor_` commands. A pilot's tag is its job's batch name.

Its files are spooled, so neither the job's owner, who may be a token's, nor the machine that runs
it has to read our folder. A spooled job that has ended stays in the queue until it is removed.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from math import ceil, inf

from headway.model.errors import BadInputError
from headway.model.sites import Phase, PilotTerms, Site
from headway.sites import credentials, htcondor_options
from headway.sites.adapter import Adapter, Allocation, Report
from headway.sites.errors import SiteError, SiteFullError, quote
from headway.sites.overhead import DISK_PER_CACHE_BYTE, check_cache_fits, mebibytes, worker_memory

DEFAULT_DISK = 4 << 30

_SUBMIT_LIMIT = r"MAX_JOBS_(SUBMITTED|PER_OWNER)"
_REFUSED_BY_POLICY = "Failed to commit job submission"
# A tenth is left out, since a slot rounds a request up.
_SHARE_OF_DISK = "TARGET.Disk * RequestCpus / TARGET.Cpus * 9 / 10"
_WITH_TOKEN = (
    'tokens=$(mktemp -d "$PWD/tokens.XXXXXX") || exit 126; trap \'rm -rf "$tokens"\' EXIT; '
    'cat > "$tokens/token"; export _CONDOR_SEC_TOKEN_DIRECTORY="$tokens" '
    "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS=IDTOKENS; "
)
_ATTRIBUTES = (
    "JobBatchName",
    "ClusterId",
    "JobStatus",
    "ExitCode",
    "ExitSignal",
    "HoldReasonCode == 16 && time() - EnteredCurrentStatus < 120",  # Held only while spooling.
    "LastRejMatchReason",
    "HoldReason",
)
# Values of JobStatus.
_IDLE = "1"
_ENDED = "4"
_HELD = "5"


class HTCondor(Adapter):
    reads_its_folder = False
    lends_token = False  # The token opens the queue, so it stays with the server.

    @staticmethod
    def check(site: Site) -> None:
        htcondor_options.check(site)
        check_cache_fits(site)

    @staticmethod
    def read_allocation(environment: Mapping[str, str]) -> Allocation:
        machine = _read_class_ad(environment["_CONDOR_MACHINE_AD"])
        job = _read_class_ad(environment["_CONDOR_JOB_AD"])
        # The ids are like CUDA0 or GPU-6a96bd13.
        gpus = re.sub(r"CUDA|\s", "", machine.get("AssignedGPUs", ""))
        end = float(job.get("JobCurrentStartDate", inf)) + float(job.get("AllowedJobDuration", inf))
        return Allocation(
            cpus=int(float(machine["Cpus"])),
            memory=int(machine["Memory"]) * 2**20,
            gpus=gpus,
            end=end,
            disk=int(float(machine["Disk"])) * 2**10,
        )

    def files(self, pilot: PilotTerms) -> dict[str, bytes]:
        """Add the submit description. Its only user text is the account, whose form is checked."""
        site = self.site
        credential = self.credential
        terms = {
            "executable": "pilot.sh",
            "should_transfer_files": "YES",
            "transfer_input_files": "ticket",
            "transfer_output_files": '""',
            "output": "log",
            "error": "log",
            "notification": "never",
            "request_cpus": site.cpus,
            "request_gpus": site.gpus,
            "allowed_job_duration": site.lifetime and ceil(site.lifetime),
            "accounting_group": credential.account,
            "x509userproxy": credential.x509_proxy and "proxy",
        }
        lines = [f"{name} = {value}\n" for name, value in terms.items() if value]
        return super().files(pilot) | {"description": "".join([*lines, "queue\n"]).encode()}

    async def list_pilots(self, ids: list[int]) -> list[Report]:
        ours = f'regexp("^{self.prefix}", JobBatchName)'
        output = await self._ask_schedd(
            "condor_q", "-allusers", "-constraint", ours, "-af:t", *_ATTRIBUTES
        )
        return [
            _report(pilot, *fields) for pilot, fields in self.rows(output, len(_ATTRIBUTES) - 1)
        ]

    async def submit(self, pilot: PilotTerms, folder: str) -> str:
        try:
            self.check(self.site)  # An earlier release may have stored it.
        except BadInputError as error:
            raise SiteError(f"Its site file is at fault. {error}", 1) from None
        if htcondor_options.schedd(self.site).address:
            # condor_q finds a schedd only by the very address that its collector has.
            await self.list_pilots([])
        try:
            return await self._condor_submit(pilot, self._requests_with_overhead())
        except SiteError as error:
            if _REFUSED_BY_POLICY not in str(error):
                raise
        # The stated memory may be all that the schedd allows.
        return await self._condor_submit(pilot, self._stated_requests())

    async def cancel(self, report: Report, force: bool) -> None:
        await self._act_on(report, "condor_rm")
        if force:
            await self._act_on(report, "condor_rm", "-forcex")

    async def clear(self, pilot: int, report: Report | None) -> str:
        """Also fetch the job's log and remove the job. If that fails, a later listing finds it."""
        if report:
            for program in ("condor_transfer_data", "condor_rm"):
                with suppress(SiteError):
                    await self._act_on(report, program)
        return await super().clear(pilot, report)

    def _stated_requests(self) -> dict[str, str]:
        stated = {"memory": self.site.memory, "disk": self.site.disk}
        return {resource: f"{mebibytes(size)}M" for resource, size in stated.items() if size}

    def _requests_with_overhead(self) -> dict[str, str]:
        """Add the worker's memory, and disk for its cache, as far as the matched slot has them.

        HTCondor would accept a fixed request that no slot can meet, and leave it idle for ever.
        """
        site = self.site
        requests = self._stated_requests()
        if site.memory:
            stated = mebibytes(site.memory)
            total = stated + mebibytes(worker_memory(site.cpus))
            requests["memory"] = _choice(f"TARGET.TotalSlotMemory < {total}", stated, total)
        # The cache and the sandboxes are in the job's scratch folder, unless `workdir` is set.
        if not (site.disk or site.workdir):
            kibibytes = max(DEFAULT_DISK, DISK_PER_CACHE_BYTE * (site.cache_size or 0)) >> 10
            requests["disk"] = _choice(f"{_SHARE_OF_DISK} < {kibibytes}", _SHARE_OF_DISK, kibibytes)
        return requests

    async def _condor_submit(self, pilot: PilotTerms, requests: Mapping[str, str]) -> str:
        tag = self.tag(pilot.id)
        options = [*self.site.submit_args, "-spool", "-terse", "-batch-name", tag]
        for resource, request in requests.items():
            if not htcondor_options.asks_for(self.site, resource):
                options += ["-append", f"request_{resource} = {request}"]
        try:
            output = await self._run("condor_submit", *options, "description", within=tag)
        except SiteError as error:
            if limit := re.search(_SUBMIT_LIMIT, str(error)):
                raise await self._refusal(limit[0]) from None
            raise
        if ids := re.findall(r"(?m)^([0-9]+)\.0 - ", output):
            return str(ids[-1])
        raise SiteError(f"condor_submit gave no id: {quote(output)}", None)

    async def _refusal(self, limit: str) -> SiteError:
        """A limit of 0 closes a schedd, and no job that ends will make room."""
        with suppress(SiteError):
            if (await self._ask_schedd("condor_config_val", "-schedd", limit)).strip() == "0":
                return SiteError(f"HTCondor takes no jobs here: its {limit} is 0.", 1)
        return SiteFullError(f"HTCondor says that one more job would exceed {limit}.")

    async def _act_on(self, report: Report, program: str, *arguments: str) -> None:
        """The tag keeps another job safe, should it have the same number by now."""
        job = f'ClusterId == {report.batch_id} && JobBatchName == "{self.tag(report.pilot)}"'
        await self._ask_schedd(program, *arguments, "-constraint", job)

    async def _ask_schedd(self, program: str, *arguments: str) -> str:
        return await self._run(program, *htcondor_options.schedd(self.site).options, *arguments)

    async def _run(self, program: str, *arguments: str, within: str = ".") -> str:
        line = 'cd "$1" && shift && "$@"'
        token = b""
        if self.credential.token_file:
            read = partial(credentials.read, self.credential.token_file)
            token = await self.off_the_loop(self.credential, read)
            line = _WITH_TOKEN + line
        return await self.shell.run(program, line, within, program, *arguments, stdin=token)


def _choice(condition: str, if_true: int | str, otherwise: int) -> str:
    """A ClassAd expression that is also a number in the queue, where no slot is its TARGET."""
    return f"ifThenElse(({condition}) =?= true, {if_true}, {otherwise})"


def _read_class_ad(path: str) -> dict[str, str]:
    with open(path, errors="replace") as file:
        pairs = (line.partition(" = ") for line in file)
        return {name: value.strip().strip('"') for name, _, value in pairs}


def _report(pilot: int, id: str, status: str, *fields: str) -> Report:
    code, signal, spooling, unmatched, hold = (
        "" if field == "undefined" else field for field in fields
    )
    if status == _ENDED:
        how = f"with signal {signal}" if signal else f"with status {code}"
        return Report(pilot, id, Phase.GONE, f"HTCondor says that it ended {how}.")
    if status == _HELD and spooling == "true":
        return Report(pilot, id, Phase.NOTED)
    if status == _HELD:
        return Report(pilot, id, Phase.STUCK, f"HTCondor holds it: {quote(hold)}")
    if status == _IDLE:
        why = f" ({unmatched})" if unmatched else ""
        return Report(pilot, id, Phase.QUEUED, f"HTCondor says that it is idle{why}.")
    return Report(pilot, id, Phase.RUNNING)
