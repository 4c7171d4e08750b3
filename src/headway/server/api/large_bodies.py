"""Decoding a large request in a fork. One call decodes all of it, and holds the GIL meanwhile."""

from typing import Any

import msgspec
from msgspec.structs import replace

from headway.model.errors import BadInputError
from headway.model.requests import Rerun, Submission
from headway.model.row_pages import TextRows, pack_texts
from headway.server.submission.changes import parse_changes
from headway.server.submission.intake import check_command_size

LARGE_BODY_BYTES = 1 << 20
NESTED_TOO_DEEPLY = "The request's JSON is nested too deeply."


def decode_body(body: bytes, kind: Any) -> Any:
    """The body as the type that its route takes, with any table packed."""
    try:
        decoded = msgspec.json.decode(body, type=kind, strict=False)
    except RecursionError:
        raise BadInputError(NESTED_TOO_DEEPLY) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInputError(f"The request is not valid: {error}.") from None
    if isinstance(decoded, Submission):
        check_command_size(decoded)  # Millions of words are refused before they reach the server.
        return replace(decoded, rows=decoded.rows and TextRows(pack_texts(decoded.rows)))
    if isinstance(decoded, Rerun) and (rows := parse_changes(decoded.changes).get("rows")):
        return replace(decoded, changes=decoded.changes | {"rows": TextRows(pack_texts(rows))})
    return decoded
