"""Reads a command line as GNU getopt_long does, which is how Slurm's commands read theirs."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from headway_slurm.errors import BAD_USAGE, SlurmError, UsageError


class Takes(Enum):
    NOTHING = "nothing"
    VALUE = "value"
    OPTIONAL = "optional"
    """A value only if it is attached, as in `--nice=5` or `-K1`."""


class Option(NamedTuple):
    name: str
    letter: str = ""
    takes: Takes = Takes.VALUE
    aliases: tuple[str, ...] = ()
    label: bool = False
    """It is accepted, and changes nothing about what runs."""
    refusal: str = ""
    """Why it cannot be honoured, if it cannot."""


class Parsed(NamedTuple):
    options: list[tuple[str, str]]
    """Each option's name and value, in the order given. One without a value has ""."""
    operands: list[str]

    def last(self) -> dict[str, str]:
        return dict(self.options)

    def all(self, name: str) -> list[str]:
        return [value for found, value in self.options if found == name]


def flag(name: str, letter: str = "", *aliases: str) -> Option:
    return Option(name, letter, Takes.NOTHING, aliases)


def parse(arguments: Sequence[str], table: Iterable[Option], *, permute: bool = False) -> Parsed:
    """Options end at the first operand, unless `permute`, and always at `--`."""
    table = tuple(table)
    found: list[tuple[Option, str]] = []
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            break
        if word.startswith("--"):
            found.append(_long(word, words, table))
        elif word.startswith("-") and word != "-":
            found += _short(word, words, table)
        else:
            operands.append(word)
            if not permute:
                break
    for option, _ in found:
        if option.refusal:
            raise unsupported(f"--{option.name}", option.refusal)
    return Parsed([(option.name, value) for option, value in found], [*operands, *words])


def unsupported(what: str, cause: str) -> SlurmError:
    """The error for what Slurm would do and Headway cannot."""
    return SlurmError(f"{what} is not supported by Headway: {cause}", BAD_USAGE)


def _long(word: str, rest: Iterator[str], table: Sequence[Option]) -> tuple[Option, str]:
    given, equals, value = word[2:].partition("=")
    matches = {
        name: option
        for option in table
        for name in (option.name, *option.aliases)
        if name.startswith(given)
    }
    if not matches:
        raise UsageError(f"unrecognized option '{word}'")
    if given not in matches and len(set(matches.values())) > 1:
        names = " ".join(f"'--{name}'" for name in sorted(matches))
        raise UsageError(f"option '{word}' is ambiguous; possibilities: {names}")
    option = matches.get(given) or next(iter(matches.values()))
    if equals and option.takes is Takes.NOTHING:
        raise UsageError(f"option '--{option.name}' doesn't allow an argument")
    if not equals and option.takes is Takes.VALUE:
        return option, _next(rest, f"option '--{option.name}' requires an argument")
    return option, value


def _short(word: str, rest: Iterator[str], table: Sequence[Option]) -> Iterator[tuple[Option, str]]:
    by_letter = {option.letter: option for option in table}
    for position, letter in enumerate(word[1:], 2):
        option = by_letter.get(letter)
        if option is None:
            raise UsageError(f"invalid option -- '{letter}'")
        if option.takes is Takes.NOTHING:
            yield option, ""
            continue
        value = word[position:]
        if not value and option.takes is Takes.VALUE:
            value = _next(rest, f"option requires an argument -- '{letter}'")
        yield option, value
        return


def _next(words: Iterator[str], complaint: str) -> str:
    word = next(words, None)
    if word is None:
        raise UsageError(complaint)
    return word
