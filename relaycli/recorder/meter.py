"""Charging a program's calls to the run that records them."""

from collections.abc import Callable
from contextlib import suppress

from relaycli.core.errors import RelayError
from relaycli.core.events import Charge, Events, Sending
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.recorder.exchange_reading import blank_reply, charge_for, is_billable, read_response


class ExchangeMeter:
    """Meters one live exchange, whose request is in its stored form. It announces it when made.

    `server` is the host that is asked, which decides the provider and so the price.
    """

    def __init__(self, events: Events, request: JsonObject, server: str) -> None:
        self._events = events
        self._request = request
        self._server = server
        self._blank = blank_reply(request, server)
        self._model = f"{self._blank.provider}:{self._blank.model}"
        if is_billable(request):
            events.emit(Sending(self._model, ""))

    def charge(self, stored_response: Callable[[], JsonObject]) -> None:
        """Charge the response, as every view of its record will."""
        if not is_billable(self._request):
            return
        charge: Charge | None = Charge(self._model, "", self._blank, is_abandoned=True)
        with suppress(RelayError, ValueError):  # As when it is too large to have been kept.
            response = stored_response()
            reply, failure = read_response(self._request, response, self._server)
            charge = charge_for(self._request, response, reply, failure)
        if charge:
            self._events.emit(charge)
