"""Which module has each command. Only the one that is run is imported, so it starts sooner."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

_MODULES = {
    "authorize": ["authorize"],
    "calendar": ["book", "bookings", "rebook", "extend", "plan"],
    "cancelling": ["cancel"],
    "changes": ["pause", "resume", "update", "retry", "requeue", "signal", "prune"],
    "cluster": ["cluster"],
    "completion": ["completion"],
    "entering": ["exec", "forward"],
    "inspection": ["jobs", "show", "why", "wait"],
    "login": ["login", "logout"],
    "logs": ["logs"],
    "notify": ["notify"],
    "rerunning": ["rerun"],
    "server": ["server"],
    "shell": ["shell"],
    "simulate": ["simulate"],
    "sites": ["site", "pilot"],
    "slurm": ["slurm"],
    "submitting": ["run", "submit"],
    "tasks": ["tasks"],
    "ui": ["ui"],
    "users": ["user", "usage"],
    "workers": ["worker"],
}


class LazyCommands(UserDict[str, Any]):
    """Commands by name, as a `click.Group` keeps them."""

    def __init__(self) -> None:
        super().__init__({name: module for module, names in _MODULES.items() for name in names})

    def __getitem__(self, name: str) -> click.Command:
        members = vars(import_module(f"headway.cli.{self.data[name]}")).values()
        return next(x for x in members if isinstance(x, click.Command) and x.name == name)
