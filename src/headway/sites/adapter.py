"""What is the same at every kind of site: a private folder for each pilot, and its tag."""

import io
import re
import tarfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.sites import Credential, Phase, PilotTerms, Site
from headway.sites import credentials
from headway.sites.environment import check_pass_env
from headway.sites.errors import CANNOT_RUN, SiteError, quote
from headway.sites.script import script
from headway.sites.shell import Shell

REMOTE_FOLDER = ".headway-pilots"


class Report(NamedTuple):
    """What a site says of one pilot. `detail` is a sentence."""

    pilot: int
    batch_id: str
    phase: Phase
    detail: str = ""


class Allocation(NamedTuple):
    """What a batch system has granted one pilot."""

    cpus: int
    memory: int | None
    gpus: str
    """The GPUs' ids, in the form of CUDA_VISIBLE_DEVICES."""
    end: float
    """The wall-clock time of the job's limit, or infinity if that is not known."""
    disk: int | None = None
    """The bytes that it may use in its temporary folder, or None if no limit is known."""


class Adapter(ABC):
    """Manages the pilots of one site that share a gateway and a credential.

    Any call may raise `SiteError`.
    """

    reads_its_folder: ClassVar[bool] = True
    """Whether a pilot sees later changes to its files, or has copies of them."""
    lends_token: ClassVar[bool] = True
    """Whether a credential's token file is copied for the pilot's tasks."""

    def __init__(
        self,
        pilot: PilotTerms,
        cluster: str,
        home: Home,
        off_the_loop: credentials.OffTheLoop = credentials.read_at_once,
    ) -> None:
        self.off_the_loop = off_the_loop
        self.site: Site = pilot.site
        self.credential: Credential = pilot.credential
        self.prefix = f"headway-{cluster[:8]}-"
        """The start of each pilot's tag, which names the pilot at the site, and its folder."""
        folder = self.site.folder or (REMOTE_FOLDER if pilot.gateway else home.pilots)
        self.shell = Shell(self.site, pilot.gateway, self.credential, folder.removeprefix("~/"))

    @staticmethod  # noqa: B027
    def check(site: Site) -> None:
        """Raise `BadInputError`, as `key: cause`, for terms that pilots could not be sent on."""

    @staticmethod
    @abstractmethod
    def read_allocation(environment: Mapping[str, str]) -> Allocation | None:
        """What the site has granted the pilot that calls this, or None if it grants nothing.

        Only this method runs in the pilot's worker. It may raise KeyError, ValueError or OSError.
        """

    @abstractmethod
    async def list_pilots(self, ids: list[int]) -> list[Report]:
        """Report on each of these pilots that the site knows, and on any other of this cluster."""

    @abstractmethod
    async def submit(self, pilot: PilotTerms, folder: str) -> str:
        """Submit a pilot whose files are in `folder`, and return the site's id for it."""

    @abstractmethod
    async def cancel(self, report: Report, force: bool) -> None:
        """Ask the site to end a pilot. A later listing tells when it has ended."""

    def files(self, pilot: PilotTerms) -> dict[str, bytes]:
        """The files for a pilot's folder, by name: its script, and copies of its credential's."""
        try:
            check_pass_env(pilot.site)  # The site may have been applied to an earlier server.
        except BadInputError as error:
            raise SiteError(str(error), CANNOT_RUN) from None
        lent = {}
        if pilot.credential.x509_proxy:
            lent["proxy"] = credentials.read(pilot.credential.x509_proxy)
        if pilot.credential.token_file and self.lends_token:
            lent["token"] = credentials.read(pilot.credential.token_file)
        return {"pilot.sh": script(pilot, lent).encode(), **lent}

    async def write(self, pilot: PilotTerms, files: dict[str, bytes]) -> str:
        """Put files in a pilot's folder, and return its path."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.USTAR_FORMAT) as tar:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                entry.mtime = int(time.time())
                entry.mode = 0o700 if name.endswith(".sh") else 0o600
                tar.addfile(entry, io.BytesIO(data))
        line = 'mkdir -p "$1" && cd "$1" && tar -xmof - && pwd'
        output = await self.shell.run(
            "Writing its files", line, self.tag(pilot.id), stdin=archive.getvalue()
        )
        return output.removesuffix("\n")

    async def clear(self, pilot: int, report: Report | None) -> str:
        """Remove the files of a pilot that is gone, and return the end of its log."""
        line = 'tail -n 20 "$1/log" 2>/dev/null; rm -rf "$1"'
        return quote(await self.shell.run("Removing its files", line, self.tag(pilot)))

    def tag(self, pilot: int) -> str:
        return f"{self.prefix}{pilot}"

    def rows(self, text: str, width: int) -> Iterator[tuple[int, list[str]]]:
        """A pilot's id and `width` more tab-separated fields, from each line with its tag."""
        for line in text.splitlines():
            tag, *fields = line.split("\t", width)
            if len(fields) == width and (ours := re.fullmatch(f"{self.prefix}([0-9]+)", tag)):
                yield int(ours[1]), [field.strip() for field in fields]
