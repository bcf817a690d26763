"""Charging a program's calls to the run that records them."""

from collections.abc import Callable
from contextlib import suppress

from relaycli.core.errors import RelayError
from relaycli.core.events import Charge, Events, Sending
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.recorder.exchange_reading import blank_reply, is_billable, read_response


class ExchangeMeter:
    """Meters one live exchange, whose request is in its stored form. It announces it when made."""

    def __init__(self, events: Events, request: JsonObject) -> None:
        self._events = events
        self._request = request
        self._blank = blank_reply(request)
        self._model = f"{self._blank.provider}:{self._blank.model}"
        if is_billable(request):
            events.emit(Sending(self._model, ""))

    def charge(self, stored_response: Callable[[], JsonObject]) -> None:
        """Charge the response. One that began well and then failed counts as abandoned."""
        if not is_billable(self._request):
            return
        reply, is_whole = self._blank, False
        with suppress(RelayError, ValueError):  # As when it is too large to have been kept.
            response = stored_response()
            if response["status"] >= 300:
                return
            reply, failure = read_response(self._request, response)
            is_whole = not failure
        self._events.emit(Charge(self._model, "", reply, is_abandoned=not is_whole))
