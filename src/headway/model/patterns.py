"""Names of output files such as `{job}_{index:04}.out`, for a job without placeholders.

They are read as Python's format strings are, so no brace is ambiguous: `{{` and `}}` are text.
"""

import re
from collections.abc import Mapping

from headway.model.errors import BadInputError

_TOKEN = rb"\{\{|\}\}|\{(job|index|number)(?::0([0-9]{1,2}))?\}|\{(worker)\}|\{[^{}]*\}|[{}]"


class Pattern:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self.fields: set[bytes] = set()
        for match in re.finditer(_TOKEN, text):
            if name := match[1] or match[3]:
                self.fields.add(name)
            elif match[0] not in (b"{{", b"}}"):
                raise BadInputError(
                    f"The file name {text.decode(errors='backslashreplace')} has "
                    f"{match[0].decode(errors='backslashreplace')}, which is not filled in. "
                    "Use {job}, {index}, {number} or {worker}, {index:04} for four digits, "
                    "and {{ or }} for a brace."
                )

    def fill(self, values: Mapping[bytes, bytes]) -> bytes:
        def replacement(match: re.Match[bytes]) -> bytes:
            if name := match[1] or match[3]:
                return values[name].zfill(int(match[2] or 0))
            return match[0][:1]

        return re.sub(_TOKEN, replacement, self.text)
