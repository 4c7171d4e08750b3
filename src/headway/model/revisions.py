"""The version of its code that a job was submitted from."""

from typing import Annotated

from msgspec import Meta, Struct


class Revision(Struct, frozen=True, forbid_unknown_fields=True):
    """The git commit of a job's folder, and whether the work tree differed from it.

    `changed` is None if that would have taken too long to find out, or git ignores the folder.
    """

    commit: Annotated[str, Meta(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]
    changed: bool | None = None

    def __str__(self) -> str:
        state = {True: "with changes", False: "unchanged", None: "not checked for changes"}
        return f"{self.commit[:12]}, {state[self.changed]}"
