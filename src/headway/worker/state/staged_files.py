"""Which deputy each staged attempt is with, so that its files are removed once, and not early."""

from collections.abc import Iterable

from headway.model.messages import AttemptKey
from headway.worker.state.deputies import Deputy
from headway.worker.state.events import Abandon, Collect, NeedsStaging, StagingRequest
from headway.worker.state.router_events import Stage, StagingAction


class StagedFiles:
    def __init__(self, recovered: Iterable[AttemptKey] = ()) -> None:
        self._deputies: dict[AttemptKey, Deputy | None] = dict.fromkeys(recovered)
        """None is an attempt of an earlier worker's that no deputy has claimed yet."""

    def deputy_of(self, key: AttemptKey) -> Deputy | None:
        return self._deputies.get(key)

    def claim(self, deputy: Deputy, key: AttemptKey) -> None:
        if key in self._deputies:
            self._deputies[key] = deputy

    def on_request(self, deputy: Deputy, request: StagingRequest) -> list[StagingAction]:
        key = request.key
        if isinstance(request, NeedsStaging):
            # The grant is the worker's own copy, so a deputy cannot name another account's files.
            if queued := deputy.take_to_stage(request.lease, key):
                self._deputies[key] = deputy
                return [Stage(key, *queued)]
        elif isinstance(request, Collect):
            self._deputies[key] = deputy
            return [request]
        elif key in self._deputies and self._deputies[key] in (deputy, None):
            del self._deputies[key]
            return [request]
        return []

    def abandon_all_of(self, deputy: Deputy | None) -> list[Abandon]:
        keys = [key for key, holder in self._deputies.items() if holder is deputy]
        for key in keys:
            del self._deputies[key]
        return [Abandon(key) for key in keys]
