"""The templates, scripts and styles. Each page has all of its own inside, and loads nothing."""

from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined


def templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )


def joined(*names: str) -> str:
    return "\n".join((files(__package__) / "static" / x).read_text(encoding="utf-8") for x in names)
