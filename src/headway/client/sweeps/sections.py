"""Files in sections, such as Illumina's sample sheets, and which section has the table."""

import re
from collections.abc import Collection
from itertools import pairwise

from msgspec.structs import replace

from headway.client.sweeps import cells, headers
from headway.client.sweeps.files import Lines
from headway.client.sweeps.headers import Header
from headway.model.errors import BadInputError
from headway.model.templates import fold
from headway.model.units import listed

_MAX_SECTIONS = 100
_HEADING = re.compile(r'\s*"?\[([0-9]*[A-Za-z][\w -]*)\]"?[,;\s]*(#.*)?')
_USUAL_NAME = r"header|settings|reads|(\w+_)?data"


def find_header(lines: Lines, wanted: Collection[str], section: str | None) -> Header:
    """The header of the whole file or, if that is in sections, of the one that is meant."""
    preamble, sections = _split(lines)
    if section is not None:
        name = section.strip("[]")
        sections = {x: part for x, part in sections.items() if fold(x) == fold(name)}
        if not sections:
            raise BadInputError(f"{lines.name} has no section [{name}].")

    # A section's header is its first line, so that a key in a list of settings names no column.
    found = {name: headers.find(part, wanted, lines_tried=1) for name, part in sections.items()}
    tables = {name: header for name, header in found.items() if header}
    most = max((header.matches for header in tables.values()), default=0)
    if most == 0 and section is None:
        header = headers.find(preamble, wanted)
        if header and (header.matches or not sections):
            return header
    if not tables:
        raise BadInputError(f"{lines.name} is empty, so there is nothing to run.")

    best = [name for name, header in tables.items() if header.matches == most]
    best = [name for name in best if fold(name).endswith("data")] or best
    if len(best) > 1:
        names = listed([f"[{name}] on line {sections[name].first - 1}" for name in best], 8)
        raise BadInputError(f"{lines.name}: the table could be {names}. Choose with --section.")
    return tables[best[0]]


def _split(lines: Lines) -> tuple[Lines, dict[str, Lines]]:
    """What is above the first heading, and the sections. In a plain table, `[x]` is a value."""
    found = ((place, _HEADING.fullmatch(x)) for place, x in enumerate(lines.texts) if "[" in x)
    headings = [(place, match[1]) for place, match in found if match]
    if not 0 < len(headings) <= _MAX_SECTIONS:
        return lines, {}
    above = lines.texts[: headings[0][0]]
    has_usual_name = any(re.fullmatch(_USUAL_NAME, fold(name)) for _, name in headings)
    if not has_usual_name and any(map(cells.is_content, above)):
        return lines, {}
    sections = {}
    for (start, name), (end, _) in pairwise([*headings, (len(lines.texts), "")]):
        if name in sections:
            raise lines.error(lines.first + start, f"the section [{name}] is repeated. Rename one.")
        texts = lines.texts[start + 1 : end]
        sections[name] = replace(lines, texts=texts, first=lines.first + start + 1)
    return replace(lines, texts=above), sections
