"""A tape on a cassette that several tests or processes record to in one run."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from relaycli.config.recording import RecorderSettings
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.system.files import try_to_lock
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.recorder.requests import StoredRequest
from relaycli.recorder.tape import Tape

_POLL_SECONDS = 0.02


class SharedTape(Tape):
    """A tape on which whoever sends a request first records it, and the others replay that.

    Otherwise each would pay, and go on with an answer that the next one's supersedes. In `claims`,
    a folder of the run, each request has a file: it is the lock, and is empty until it is recorded.
    """

    def __init__(
        self, choice: CassetteChoice, front_end: FrontEnd, settings: RecorderSettings, claims: Path
    ) -> None:
        super().__init__(choice, front_end, settings)
        self._claims = claims

    @asynccontextmanager
    async def lock_request(self, request: StoredRequest) -> AsyncIterator[None]:
        with self._claim_of(request).open("a") as claim:
            while not try_to_lock(claim.fileno()):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            yield

    def may_replay(self, request: StoredRequest) -> bool:
        return super().may_replay(request) or self._claim_of(request).stat().st_size > 0

    def record(
        self,
        request: StoredRequest,
        response: JsonObject,
        latency_ms: float,
        *,
        abandoned: bool,
        server: str,
    ) -> None:
        super().record(request, response, latency_ms, abandoned=abandoned, server=server)
        self._claim_of(request).write_text("recorded")

    def _claim_of(self, request: StoredRequest) -> Path:
        assert self.path
        name = bytes(self.path.resolve()) + request.match_key.encode()
        return self._claims / hashlib.sha256(name).hexdigest()
