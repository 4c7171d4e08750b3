"""A webhook and a mail server on loopback, which keep what they are sent."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.end_to_end.driver import until

HOST = "127.0.0.1"
SECRET = "s3cr3t"


class Webhook(ThreadingHTTPServer):
    """It answers with `status` once `answering` is set. `messages` are those that it took."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        self.requests, self.messages = [], []
        self.url = f"json://ann:{SECRET}@{HOST}:{self.server_port}/{SECRET}?rto=60"

    def wait_for(self, words):
        """The first message that has these words in its title."""
        return until(lambda: next((x for x in self.messages if words in x["title"]), None))

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, status = self.server, self.server.status
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.requests.append(message)
        hook.answering.wait()
        if status == 200:
            hook.messages.append(message)
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def webhook():
    with Webhook() as hook:
        threading.Thread(target=hook.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield hook
        finally:
            hook.answering.set()
            hook.shutdown()


class Mailbox(Controller):
    def __init__(self):
        self._socket = socket.create_server((HOST, 0))
        super().__init__(self, hostname=HOST, port=self._socket.getsockname()[1], ready_timeout=60)
        self.mails = []
        self.url = f"mailto://{HOST}:{self.port}?from=headway@lab.example&to=ann@lab.example"

    def _create_server(self):
        """Serve the socket that is bound already, so that no other test can take its port."""
        return self.loop.create_server(self._factory_invoker, sock=self._socket)

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = message_from_bytes(envelope.content, policy=policy.default)
        self.mails.append((envelope.rcpt_tos, mail))
        return "250 OK"


@contextmanager
def mailbox():
    box = Mailbox()
    box.start()
    try:
        yield box
    finally:
        box.stop()
