"""Tickets from Python."""

from headway.client.transport import Transport
from headway.model.access import JoinTicket, check_ticket_id
from headway.model.requests import NewTicket
from headway.model.views import TicketInfo


class Tickets:
    """A client's `tickets`. Its methods mirror `headway cluster ticket`, `tickets` and `revoke`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, note: str = "") -> JoinTicket:
        """A new ticket. Its key is not kept by the server, so `save` it."""
        return self._transport.call("POST", "/cluster/ticket", JoinTicket, NewTicket(note))

    def revoke(self, id: str) -> TicketInfo:
        """The answer names the workers that were thrown out."""
        return self._transport.call("DELETE", f"/cluster/tickets/{check_ticket_id(id)}", TicketInfo)

    def list(self) -> list[TicketInfo]:
        return self._transport.call("GET", "/cluster/tickets", list[TicketInfo])
