"""One sheet of an .xlsx, .xls or .ods workbook, as lines with tabs between their cells.

It is read in a process of its own, with a limit on its memory. A workbook of 5K can have one cell
far from the others, and the reader then asks for gigabytes, and aborts if it cannot have them.
"""

import datetime
import io
import re
import resource
import subprocess
import sys
import zipfile
import zlib

from msgspec import msgpack
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from headway.model.errors import BadInputError
from headway.model.limits import (
    MAX_SWEEP_CELLS,
    MAX_SWEEP_FILE_BYTES,
    MAX_WORKBOOK_BYTES,
    MAX_WORKBOOK_MEMORY_BYTES,
)
from headway.model.units import format_size, listed

Sheet = tuple[list[str], bool]
"""Its lines, and whether an empty cell may be an error, which the reader gives as empty too."""

_SHEETS_LISTED = 20
# An error in .xlsx or in .ods, or a formula that no spreadsheet program has calculated.
_ERROR_CELL = re.compile(rb' t="e"|value-type="error"|</f>(?:<v ?/>|<v></v>)?</c>')
# The same in .xls: a BOOLERR record that is an error, or a FORMULA record whose result is one.
_ERROR_RECORD = re.compile(rb"(?s)\x05\x02\x08\0.{7}\x01|\x06\0.{8}\x02\0.\0\0\0\xff\xff")
_REMEDY = "Save the sheet as CSV."


def read_sheet(name: str, data: bytes, sheet: str | None) -> Sheet:
    command = [sys.executable, "-P", "-m", __name__, *([] if sheet is None else [sheet])]
    reader = subprocess.run(command, input=data, capture_output=True)
    if reader.returncode != 0:
        raise BadInputError(
            f"{name} is damaged, or takes more than {format_size(MAX_WORKBOOK_MEMORY_BYTES)} to "
            f"read, as it does if a cell lies far outside the table. {_REMEDY}"
        )
    answer: Sheet | str = msgpack.decode(reader.stdout, type=Sheet | str)
    if isinstance(answer, str):
        raise BadInputError(f"{name} {answer}")
    return answer


def _main(sheet: str | None = None) -> None:
    """Read a workbook, in a child process. The caller puts the file's name before any error."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > MAX_WORKBOOK_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_WORKBOOK_MEMORY_BYTES, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    file = io.BytesIO(sys.stdin.buffer.read())
    answer: Sheet | str
    try:
        if file.getvalue().startswith(b"PK"):
            has_errors = _inspect(file)
        else:
            has_errors = bool(_ERROR_RECORD.search(file.getvalue()))
        file.seek(0)
        answer = _lines(_choose(CalamineWorkbook.from_filelike(file), sheet)), has_errors
    except BadInputError as error:
        answer = str(error)
    except PasswordError:
        answer = "is protected by a password. Save a copy without one."
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        answer = f"is not an .xlsx, .xls or .ods workbook that can be read ({error}). {_REMEDY}"
    sys.stdout.buffer.write(msgpack.encode(answer))


def _inspect(file: io.BytesIO) -> bool:
    """Refuse a zip file that unpacks to too much, and say whether any cell has an error."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            limit = format_size(MAX_WORKBOOK_BYTES)
            raise BadInputError(f"unpacks to more than the limit of {limit}. {_REMEDY}")
        # Reading each also checks that it is no larger than it says.
        found = [bool(_ERROR_CELL.search(archive.read(member))) for member in members]
    return any(found)


def _choose(workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    """Without a name, the only one that is visible and has anything in it."""
    sheets = [x for x in workbook.sheets_metadata if x.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        if found := [name for name in names if name.casefold() == wanted.casefold()]:
            return workbook.get_sheet_by_name(found[0])
        raise BadInputError(f"has no sheet {wanted!r}. It has {_in_words(names)}.")
    visible = (x.name for x in sheets if x.visible == SheetVisibleEnum.Visible)
    filled = [sheet for sheet in map(workbook.get_sheet_by_name, visible) if sheet.end]
    if len(filled) > 1:
        several = _in_words([sheet.name for sheet in filled])
        raise BadInputError(f"has the sheets {several}. Choose one with --sheet.")
    if not filled:
        raise BadInputError("is empty, so there is nothing to run.")
    return filled[0]


def _in_words(names: list[str]) -> str:
    return listed([repr(name) for name in names], _SHEETS_LISTED)


def _lines(sheet: CalamineSheet) -> list[str]:
    """One for each row from the first, so that a line's number is its row's."""
    if sheet.height * sheet.width > MAX_SWEEP_CELLS:
        raise BadInputError(f"has more cells than the limit of {MAX_SWEEP_CELLS:,}.")
    lines, size = [], 0
    for row in sheet.iter_rows() if sheet.end else ():
        first, *others = (_as_text(value).strip() for value in row)
        mark = "#" if first.startswith("#") else ""  # Inside quotes it would not begin a comment.
        lines.append(mark + "\t".join(map(_quoted, [first.removeprefix(mark), *others])))
        if (size := size + len(lines[-1])) > MAX_SWEEP_FILE_BYTES:
            limit = format_size(MAX_SWEEP_FILE_BYTES)
            raise BadInputError(f"holds more text than the limit of {limit} for a sweep file.")
    return lines


def _as_text(value: object) -> str:
    """As a spreadsheet shows a cell that has no format: with 15 digits, and 3 for 3.0."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def _quoted(text: str) -> str:
    if '"' in text or "\t" in text or "\n" in text:
        return '"' + text.replace('"', '""') + '"'
    return text


if __name__ == "__main__":
    _main(*sys.argv[1:])
