"""Whether a sentence is written for the command line, or for the web page, which has no options.

A request chooses with a header, as it might choose a language. Sentences that are stored must not
depend on that choice, so they do not use `worded`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_for_page = ContextVar("for_page", default=False)


def worded(text: str, *, page: str) -> str:
    """`text`, which may name options and commands, unless the reader is on the web page."""
    return page if _for_page.get() else text


@contextmanager
def wording(*, for_page: bool) -> Iterator[None]:
    earlier = _for_page.set(for_page)
    try:
        yield
    finally:
        _for_page.reset(earlier)
