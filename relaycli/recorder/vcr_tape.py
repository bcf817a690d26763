"""A tape that records with no live call: vcrpy's cassettes stand in for the providers."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from starlette.datastructures import Headers

from relaycli.config.recording import RecorderSettings
from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.urls import plain_host
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.requests import ProgramRequest, StoredRequest, stored_request
from relaycli.recorder.responses import Arrival, relative_headers
from relaycli.recorder.tape import Tape
from relaycli.recorder.upstream import Source
from relaycli.recorder.vcr_cassette import Interaction
from relaycli.recorder.vendors import VENDORS
from relaycli.store.diff import describe, differences
from relaycli.store.exchange_record import route_of
from relaycli.store.loose_match import loose_form


class VcrCassette(NamedTuple):
    """A cassette that a test, or one of its fixtures, has open."""

    path: Path
    interactions: list[Interaction]


class VcrTape(Tape):
    """Answers from the last of the `opened` cassettes. With none, it replays its own."""

    def __init__(
        self,
        path: Path,
        front_end: FrontEnd,
        settings: RecorderSettings,
        opened: Mapping[str, VcrCassette],
    ) -> None:
        super().__init__(CassetteChoice(path, "record"), front_end, settings)
        self.drift: list[str] = []
        """How each request differed from the one whose answer it got."""
        self._opened = opened

    @property
    def may_go_live(self) -> bool:
        return False

    @property
    def hosts(self) -> Collection[str]:
        theirs = self._current.interactions if self._current else []
        return {*super().hosts, *(each.origin.name for each in theirs)}

    @cached_property
    def has_records(self) -> bool:
        return bool(self.path and self.path.exists())

    def may_replay(self, request: StoredRequest) -> bool:
        return self.has_records and not self._current

    def source_for(
        self, request: ProgramRequest, stored: StoredRequest, _: Source
    ) -> Source | None:
        """Take an unused answer to an equal request, or else the next on the same route."""
        theirs = self._current.interactions if self._current else []
        on_route = [each for each in theirs if _has_route_of(request, each)]
        asked = [(each, self._as_stored(each, request)) for each in on_route]
        key = self._key(stored.json)
        equal = [each for each, old in asked if self._key(old) == key]
        unused = [each for each in (*equal, *on_route) if not each.is_used]
        chosen = next(iter(unused or equal[::-1]), None)
        if not chosen:
            return None
        chosen.is_used = True
        # Some stubs, and some suites' filters, store no body to compare with.
        is_comparable = bool(chosen.request.body) or not request.body
        if is_comparable and not any(each is chosen for each in equal):
            old = self._as_stored(chosen, request)
            self.drift.append(_first_difference(old, stored.json))
        return _Recorded(chosen)

    def explain_miss(self, request: StoredRequest) -> str:
        route = route_of(request.json)
        if self._current:
            return f"{self._current.path} has no answer left for {route}."
        return f"No vcrpy cassette was found to answer {route}."

    @property
    def _current(self) -> VcrCassette | None:
        return next(
            (each for each in reversed([*self._opened.values()]) if each.interactions), None
        )

    def _key(self, request: JsonObject) -> str:
        # vcrpy's filters take headers out, so they cannot be compared.
        return loose_form(request | {"headers": {}}, self.settings.ignore).key

    def _as_stored(self, interaction: Interaction, like: ProgramRequest) -> JsonObject:
        content_type = dict(interaction.request.headers).get("content-type")
        headers = Headers({"content-type": content_type} if content_type else None)
        old = replace(
            like, query=interaction.url.query, headers=headers, body=interaction.request.body
        )
        with suppress(ApiError):
            return stored_request(old, self.masks).json
        return {}


class _Recorded(NamedTuple):
    """A source that has one response."""

    interaction: Interaction

    @asynccontextmanager
    async def ask(
        self, request: ProgramRequest
    ) -> AsyncIterator[tuple[Arrival, AsyncIterator[bytes]]]:
        status, response = self.interaction.status, self.interaction.response
        path = self.interaction.url.path.removesuffix(request.path)
        headers = relative_headers(response.headers, self.interaction.origin.url + path)
        arrival = Arrival(status, [*headers, ("content-length", str(len(response.body)))])

        async def chunks() -> AsyncIterator[bytes]:
            arrival.add(response.body)
            yield response.body
            arrival.is_whole = True

        yield arrival, chunks()


def _has_route_of(request: ProgramRequest, interaction: Interaction) -> bool:
    """A base URL may have led anywhere, and a local server's port may have changed since."""
    path, theirs = unquote(request.path), unquote(interaction.url.path) or "/"
    if request.method != interaction.method:
        return False
    if request.vendor in VENDORS:
        return theirs.endswith(path)
    host = Origin.of(request.server.url).host
    return theirs == path and plain_host(host) == plain_host(interaction.origin.host)


def _first_difference(old: JsonObject, new: JsonObject) -> str:
    same_headers: JsonObject = {"headers": {}}
    first = next(differences(old | same_headers, new | same_headers), None)
    return describe(first).removeprefix("json.") if first else route_of(new)
