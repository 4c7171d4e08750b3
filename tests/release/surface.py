"""Every public name, one on a line: commands and options, Python, routes and their fields."""

import inspect
from enum import Enum
from pathlib import Path
from typing import Unpack, get_args, get_origin, get_type_hints

import click

import headway
from headway.cli import headway as root
from headway.server.api.app import build_app
from headway.sim.results import Summary

PINNED = Path(__file__).with_name("surface.txt")


def current():
    client = headway.Client("/nowhere")
    parts = {name: getattr(headway, name) for name in headway.__all__}
    parts |= {f"Client.{x}": type(y) for x, y in vars(client).items() if not x.startswith("_")}
    python = (line for name, part in parts.items() for line in _python(name, part))
    simulation = (f"json simulate.{field}" for field in Summary.__struct_fields__)
    return {*_commands("headway", root), *python, *_api(), *simulation}


def _commands(path, command):
    yield f"command {path}"
    for place, _ in enumerate(x for x in command.params if isinstance(x, click.Argument)):
        yield f"command {path} <argument {place + 1}>"
    for option in (x for x in command.params if isinstance(x, click.Option) and not x.hidden):
        for choice in getattr(option.type, "choices", [""]):
            yield f"command {path} {option.opts[0]} {choice}".strip()
    for name, below in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", below)


def _python(name, part):
    yield f"python {name}"
    if issubclass(part, Enum):
        yield from (f"python {name}.{member.name} = {member.value}" for member in part)
        return
    if issubclass(part, Exception):
        yield f"python {name} is a {part.__base__.__name__}"
        return
    for member, value in vars(part).items():
        if not member.startswith("_"):
            yield f"python {name}.{member}"
            parameters = inspect.signature(value).parameters if inspect.isfunction(value) else {}
            for place, each in enumerate([*parameters.values()][1:], 1):
                if get_origin(each.annotation) is Unpack:
                    keywords = get_type_hints(get_args(each.annotation)[0])
                    yield from (f"python {name}.{member}({keyword}=)" for keyword in keywords)
                else:
                    at = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
                    yield f"python {name}.{member}({at}{each.name}=)"


def _api():
    document = build_app(None).openapi_schema.to_schema()
    for path, verbs in document["paths"].items():
        for verb, operation in verbs.items():
            yield (route := f"route {verb.upper()} {path}")
            queries = (x for x in operation.get("parameters", ()) if x["in"] == "query")
            yield from (f"{route}?{query['name']}" for query in queries)
    for name, schema in document["components"]["schemas"].items():
        yield from (f"json {name}.{field}" for field in schema.get("properties", ()))
        yield from (f"json {name} = {value}" for value in schema.get("enum", ()))


if __name__ == "__main__":
    pinned = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted(current().union(pinned))))
