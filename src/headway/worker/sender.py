"""Sending one message with Apprise, in a deputy that has been started for nothing else.

Whatever the URL reads or does, it does so with the rights of the deputy's account. Apprise's logs
and exceptions may quote the URL, so none of their text leaves this process.
"""

import logging
import os
import re
import select
import smtplib
import socket
import ssl
import sys
import threading

from apprise import Apprise, AppriseAsset, NotifyFormat
from apprise.conversion import text_to_markdown

from headway.model.notifications import SEND_SECONDS, Send, SendResult

_ZERO_WIDTH_SPACE = "\u200b"
_CHAT_MARKUP = re.compile(r"@(?=\S)|<(?=\S)|\](?=\()")
"""What starts a mention or a link. Apprise passes them to many chat services as they are."""
_VERBATIM = ("E-Mail", "JSON", "XML", "Form")
"""The services whose readers are not chat programs."""
_ALWAYS_MARKDOWN = ("Discord", "Fluxer", "Guilded", "Mattermost")
"""The services that render Markdown even in what Apprise sends as plain text."""


def send(request: Send) -> SendResult:
    threading.Thread(target=_exit_when_unwanted, daemon=True).start()
    os.environ.update({str(name): value for name, value in request.address.env.items()})
    failure = _FailureHandler()
    logging.basicConfig(handlers=[failure], level=logging.WARNING)
    try:
        return _send(request, failure)
    except Exception as error:
        return SendResult("Apprise", f"Apprise raised {type(error).__name__}")


def _send(request: Send, failure: "_FailureHandler") -> SendResult:
    asset = AppriseAsset(
        app_id="Headway",
        app_desc="Headway",
        async_mode=False,
        interpret_emojis=False,
        image_url_mask="",
        image_url_logo="",
    )
    service = Apprise.instantiate(request.address.url, asset=asset)
    if service is None:
        return SendResult("")
    service.optional = False  # With `optional=yes` in the URL, a failure would pass for a success.
    name = str(service.service_name)
    body, body_format = request.body, NotifyFormat.TEXT
    if name not in _VERBATIM:
        body = _CHAT_MARKUP.sub(lambda match: match[0] + _ZERO_WIDTH_SPACE, body)
    if name in _ALWAYS_MARKDOWN:
        body = text_to_markdown(body)  # type: ignore[no-untyped-call]
        body_format = NotifyFormat.MARKDOWN
    was_sent = Apprise(service, asset=asset).notify(
        body, request.title, notify_type=request.tone, body_format=body_format
    )
    return SendResult(name, None if was_sent else failure.cause or "the service did not take it")


def _exit_when_unwanted() -> None:
    """The socket closes when the server gives up or dies. The message is then sent anew."""
    closed = select.poll()
    closed.register(sys.stdin, select.POLLRDHUP)
    closed.poll(2 * SEND_SECONDS * 1000)
    os._exit(1)


class _FailureHandler(logging.Handler):
    """Finds the cause of a failure, which Apprise only logs, mostly as it handles an exception."""

    cause: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        status = re.search(r"\berror=([1-5][0-9]{2})\b", record.getMessage())
        cause = f"the service answered with HTTP status {status[1]}" if status else None
        self.cause = self.cause or cause or _cause_of(sys.exception())


def _cause_of(error: BaseException | None) -> str | None:
    match error:
        case None:
            return None
        case smtplib.SMTPAuthenticationError():
            return "the mail server refused the user name or the password"
        case smtplib.SMTPRecipientsRefused():
            return "the mail server refused the recipient"
        case smtplib.SMTPResponseException(smtp_code=code):
            return f"the mail server answered with code {code}"
        case ssl.SSLCertVerificationError():
            return "the service's certificate is not trusted"
        case ssl.SSLError():
            return "no TLS connection could be made"
        case socket.gaierror():
            return "the service's host was not found"
        case TimeoutError():
            return "the service did not answer in time"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return _cause_of(error.__cause__ or error.__context__)
