"""Warnings about commands that will run, but probably not as meant."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from headway.model.templates import BRACES, fold, placeholder_names

_SCRIPT_HEAD_BYTES = 8192
_PARALLEL = {
    "{}": "{%s}",
    "{/}": "{%s:name}",
    "{//}": "{%s:dir}",
    "{/.}": "{%s:stem}",
    "{.}": "{%s:dir}/{%s:stem}",
    "{#}": "{index}",
}


def names_used(texts: Sequence[bytes]) -> set[str]:
    """Whatever stands in braces, folded. Those that the sweep has are its placeholders."""
    return {fold(os.fsdecode(m[1])) for text in texts for m in re.finditer(BRACES, text)}


def check_placeholders(texts: Sequence[bytes], columns: Sequence[str] | None) -> Iterator[str]:
    """`columns` is None for a job that is not a sweep."""
    used = names_used(texts)
    if columns is None:
        for name, option in (("index", "--array"), ("line", "--each-line")):
            if name in used:
                yield f"{{{name}}} is left as it is, since this is not a sweep. Add {option}."
        return
    names = placeholder_names(columns)
    main = next(filter(None, columns), "index")
    found = [
        f"{typed} is GNU parallel's, and is left as it is. Write {right.replace('%s', main)}."
        for typed, right in _PARALLEL.items()
        if any(typed.encode() in text for text in texts)
    ]
    # With no placeholder at all, any name in braces is more likely a slip than the program's own.
    none_filled = used.isdisjoint(names)
    alone = names_used([text for text in texts if re.fullmatch(BRACES, text)])
    for name in sorted(used.difference(names)):
        if re.fullmatch(r" ?\w[\w-]*( [\w-]+)? ?", name) and name.strip() not in ("print", "next"):
            from difflib import get_close_matches

            if close := get_close_matches(
                name.strip(), names, n=1, cutoff=0.5 if len(name) < 4 else 0.7
            ):
                found.append(f"{{{name}}} is left as it is. Did you mean {{{close[0]}}}?")
            elif none_filled or name in ("line", "i", "id", "task") or name in alone:
                known = ", ".join(f"{{{known}}}" for known in list(names)[:12])
                found.append(f"{{{name}}} is left as it is. This sweep fills in {known}.")
    if columns and none_filled and not found:
        found.append(f"The command uses no value of the sweep. Write {{{main}}} where one belongs.")
    if "index" in used and "index" in map(fold, columns):
        found.append("{index} is the file's column. The task's own is in $HEADWAY_TASK_INDEX.")
    yield from found


def check_unfilled(option: str, texts: Sequence[bytes], columns: Sequence[str]) -> Iterator[str]:
    for name in sorted(names_used(texts).intersection(placeholder_names(columns))):
        yield f"{{{name}}} is not filled in under {option}. Use it in the command, with --shell."


def check_script(argv: Sequence[bytes], cwd: bytes) -> Iterator[str]:
    """Look for Slurm's options in the program, or in the script that it is given."""
    for word in argv[:2]:
        path = os.path.join(cwd, word)
        with suppress(OSError, ValueError):
            if stat.S_ISREG(os.stat(path).st_mode):
                with open(path, "rb") as file:
                    if b"\n#SBATCH" in b"\n" + file.read(_SCRIPT_HEAD_BYTES):
                        yield (
                            f"Headway does not read the #SBATCH lines in {os.fsdecode(word)}. "
                            "Give them as options: --cpus, --memory, --gpus, --time, --array."
                        )
