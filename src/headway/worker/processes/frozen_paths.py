"""Leading a task with a snapshot to the frozen files, where it names the user's by a full path."""

import os
import re

from headway.model.commands import Command
from headway.model.snapshots import ROOT_VARIABLE, TREE_VARIABLE

_PYTHON_PATH = os.path.join(
    os.path.dirname(os.path.dirname(os.fsencode(__file__))), b"staging", b"python_path"
)
"""The folder of the `sitecustomize` that does the same for imports."""

_ENDS = (rb"$", rb":|$", rb"['\"]|$", rb"[\s'\":;,|&<>()$*?\[{`]|$")
"""Where a path within a word may end, from the longest reading to the shortest."""


def into_snapshot(
    command: Command, argv: list[bytes], env: dict[bytes, bytes]
) -> tuple[list[bytes], dict[bytes, bytes]]:
    """A task's arguments and variables, with its copy in place of each frozen file or folder."""
    tree, root = env[TREE_VARIABLE], env[ROOT_VARIABLE]
    real_tree = os.path.realpath(tree) + b"/"
    names = {root, os.path.realpath(root)}
    home = env.get(b"HOME", b"").rstrip(b"/")
    if command.shell and home and root.startswith(home + b"/"):
        names |= {spelling + root.removeprefix(home) for spelling in (b"~", b"$HOME", b"${HOME}")}
    mention = re.compile(
        rb"(?:(?<![\w./~-])|(?<=^-[A-Za-z]))(?:%s)(?=$|[/\s'\":;,|&<>)])"
        % b"|".join(map(re.escape, names))
    )

    def is_frozen(below: bytes) -> bool:
        copy = tree + below
        return os.path.exists(copy) and (os.path.realpath(copy) + b"/").startswith(real_tree)

    def replacement(match: re.Match[bytes]) -> bytes:
        rest = match.string[match.end() :]
        readings = (re.split(end, rest, maxsplit=1)[0] for end in _ENDS)
        return tree if any(map(is_frozen, readings)) else match[0]

    env = {
        name: value if name.startswith(b"HEADWAY_") else mention.sub(replacement, value)
        for name, value in env.items()
    }
    env[b"PYTHONPATH"] = b":".join(filter(None, (_PYTHON_PATH, env.get(b"PYTHONPATH"))))
    if os.path.isdir(os.path.join(tree, b".venv")):
        # `uv run` would otherwise install the tree into the user's environment.
        env.setdefault(b"UV_NO_SYNC", b"1")
    return [mention.sub(replacement, word) for word in argv], env
