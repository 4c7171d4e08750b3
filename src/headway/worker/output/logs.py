"""Choosing where a deputy puts each stream: in the server's state folder, or in a spool."""

from functools import partial

from headway.files.attachment import log_writer
from headway.model.commands import Command
from headway.model.home import Home
from headway.worker.open_files import LogFileQuota
from headway.worker.output.capture import Log, LogFile
from headway.worker.output.shipping import Shipper, Spool
from headway.worker.state.events import LogSpec


class Logs:
    def __init__(self, home: Home | None, spool_folder: str) -> None:
        """Without the server's `home`, output is shipped."""
        self._home = home
        self._quota = LogFileQuota()
        self.shipper = Shipper()
        self._spool_folder = spool_folder

    def open(self, spec: LogSpec, command: Command) -> Log:
        """A new log. This touches nothing, so any thread may call it."""
        if self._home:
            make_writer = partial(log_writer, self._home, command, spec.key, spec.stream, spec.rank)
            return LogFile(make_writer, self._quota)
        return Spool(spec, self._spool_folder, self._quota)

    def on_started(self, log: Log) -> None:
        if isinstance(log, Spool):
            self.shipper.add(log)
