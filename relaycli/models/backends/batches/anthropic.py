"""Anthropic's Message Batches API."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import BinaryIO

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MIB
from relaycli.models.backends.batches.journal import Submission
from relaycli.models.backends.batches.service import (
    CANCELLED,
    EXPIRED,
    NO_RESULT,
    BatchService,
    BatchState,
    path_segment,
)
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.members import WireError, count, member

_OUTCOMES = ("succeeded", "errored", "canceled", "expired")
_NOT_RUN = {"canceled": CANCELLED, "expired": EXPIRED}
_OPENING, _CLOSING = b'{"requests":[', b"]}"


class AnthropicBatches(BatchService):
    """Creates a batch by posting all its requests at once.

    A batch takes no metadata, so an unconfirmed one is searched for by its size and age. The ticket
    is the time and id of the account's previous batch, which dates ours by the server's clock.
    """

    MAX_REQUESTS = 100_000
    MAX_BYTES = 256_000_000 - len(_OPENING + _CLOSING)
    KEEPS_NONCE = False
    _PAGE_CURSOR = "after_id"

    def line(self, custom_id: str, route: str, body: bytes) -> bytes:
        return b'{"custom_id":"%b","params":%b},' % (custom_id.encode(), body)

    async def prepare(self, lines: BinaryIO) -> str:
        page = await self.api.call("GET", "/batches", params={"limit": 1})
        with self.api.typed_errors():
            newest = member(page, "data", list)
            return f"{member(newest[0], 'created_at', str)} {self._id(newest[0])}" if newest else ""

    async def create(self, submission: Submission, lines: BinaryIO) -> str:
        size = lines.seek(0, os.SEEK_END) - len(b",")

        async def body() -> AsyncIterator[bytes]:
            lines.seek(0)
            yield _OPENING
            while chunk := lines.read(min(MIB, size - lines.tell())):
                yield chunk
            yield _CLOSING

        length = {"content-length": str(size + len(_OPENING + _CLOSING))}
        return self._id(await self.api.call("POST", "/batches", content=body(), headers=length))

    def could_match(self, submission: Submission, listed: JsonObject) -> bool:
        since, _, earlier_id = submission.ticket.rpartition(" ")
        with suppress(ValueError, TypeError):
            created = datetime.fromisoformat(member(listed, "created_at", str))
            if listed.get("id") == earlier_id or created < datetime.fromisoformat(since):
                return False
        return _request_count(listed, "processing", *_OUTCOMES) == submission.count

    def read_state(self, batch: JsonObject) -> BatchState:
        status = member(batch, "processing_status", str)
        if not status:
            raise WireError("the batch has no status")
        results = f"/batches/{path_segment(member(batch, 'id', str))}/results"
        return BatchState(status == "ended", _request_count(batch, *_OUTCOMES), [results])

    def read_result(self, result: JsonObject) -> object:
        outcome = member(result, "result", dict)
        kind = member(outcome, "type", str)
        if kind == "succeeded":
            return outcome.get("message")
        if kind == "errored":
            raise provider_error(outcome.get("error"))
        raise ModelInvocationError(*_NOT_RUN.get(kind, NO_RESULT))


def _request_count(batch: JsonObject, *states: str) -> int:
    counts = member(batch, "request_counts", dict)
    return sum(count(counts, state) or 0 for state in states)
