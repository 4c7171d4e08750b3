"""The server's page, and the one for a visitor without a token. Neither holds data or a token."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from headway.model.jobs import State
from headway.web import assets

_VIEWS = ("common", "calendar", "booking", "jobs", "log", "machines", "main")


class Document(NamedTuple):
    html: str
    headers: dict[str, str]


@cache
def page() -> Document:
    scripts = ("timeline.js", *(f"page/{name}.js" for name in _VIEWS))
    return _document("page.html", assets.joined(*scripts), assets.joined("style.css", "page.css"))


@cache
def signed_out_page() -> Document:
    """The page for a visitor without a valid token."""
    return _document(
        "signed_out.html", assets.joined("page/signed_out.js"), assets.joined("style.css")
    )


def _document(name: str, script: str, style: str) -> Document:
    """Render a page, with a content policy that allows only this script and this style."""
    script = f'"use strict";\n{script}'
    html = assets.templates().get_template(name).render(script=script, style=style, states=State)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'"
    )
    headers = {"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}
    return Document(html, headers | {"Content-Security-Policy": policy})


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
