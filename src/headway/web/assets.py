"""The templates, scripts and styles."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

_STATIC = Path(__file__).with_name("static")


def templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )


def names(suffix: str) -> list[str]:
    return sorted(str(path.relative_to(_STATIC)) for path in _STATIC.rglob(f"*{suffix}"))


def joined(*names: str) -> str:
    return "\n".join((_STATIC / name).read_text(encoding="utf-8") for name in names)
