"""The server's page and its scripts. None of them holds data, so they are open to all."""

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
    """The page, with a content policy that allows only our scripts and its own style."""
    of_views = [name for name in assets.names(".css") if name.startswith("page/")]
    style = assets.joined("style.css", "page.css", *of_views)
    html = assets.templates().get_template("page.html").render(style=style, states=State)
    policy = (
        f"default-src 'none'; script-src 'self'; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'"
    )
    headers = {
        "Content-Security-Policy": policy,
        "Cross-Origin-Opener-Policy": "same-origin",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Document(html, headers)


@cache
def scripts() -> dict[str, str]:
    """Each module, by the path at which it is served."""
    return {f"/static/{name}": assets.joined(name) for name in assets.names(".js")}


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
