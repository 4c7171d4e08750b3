"""The server's page, the one for a visitor without a token, and their scripts. None holds data."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from headway.model.jobs import State
from headway.web import assets


class Document(NamedTuple):
    html: str
    headers: dict[str, str]


@cache
def page() -> Document:
    of_views = [name for name in assets.names(".css") if name.startswith("page/")]
    return _document("page.html", assets.joined("style.css", "page.css", *of_views))


@cache
def signed_out_page() -> Document:
    """The page for a visitor without a valid token."""
    return _document("signed_out.html", assets.joined("style.css"))


@cache
def scripts() -> dict[str, str]:
    """Each module, by the path at which it is served."""
    return {f"/static/{name}": assets.joined(name) for name in assets.names(".js")}


def _document(name: str, style: str) -> Document:
    """Render a page, with a content policy that allows only our scripts and this style."""
    html = assets.templates().get_template(name).render(style=style, states=State)
    policy = (
        f"default-src 'none'; script-src 'self'; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'"
    )
    headers = {"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}
    return Document(html, headers | {"Content-Security-Policy": policy})


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
