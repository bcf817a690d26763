"""What relay needs of a provider's batch service."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import BinaryIO, ClassVar, NamedTuple
from urllib.parse import quote

from relaycli.core.codes import ModelInvocationErrorCode
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.batches.api import BatchApi
from relaycli.models.backends.batches.journal import Submission
from relaycli.models.wire.members import WireError, member

_PAGE_SIZE = 100


class Unanswered(NamedTuple):
    """Why a request got no reply."""

    code: ModelInvocationErrorCode
    message: str


EXPIRED = Unanswered("PROVIDER_UNAVAILABLE", "the batch expired before this request was run")
CANCELLED = Unanswered(
    "PROVIDER_UNAVAILABLE", "the batch was cancelled before this request was run"
)
NO_RESULT = Unanswered("PROVIDER_UNAVAILABLE", "the batch ended with no result for this request")


class BatchState(NamedTuple):
    """How far a batch has come."""

    has_ended: bool
    done: int = 0
    """How many of its requests have succeeded or failed."""
    result_paths: Sequence[str] = ()
    unanswered: Unanswered = NO_RESULT
    """The failure of each request that has no result."""
    queue_limit: float | None = None
    """If it was rejected for the account's limit on queued tokens: that limit, or infinity."""


class BatchService(ABC):
    """One vendor's routes and shapes. A batch is a file of lines, each made by `line`."""

    MAX_REQUESTS: ClassVar[int]
    MAX_BYTES: ClassVar[int]
    KEEPS_NONCE: ClassVar[bool]
    """Whether a listed batch shows its nonce. If not, only its results can show whose it is."""
    _PAGE_CURSOR: ClassVar[str]

    def __init__(self, api: BatchApi) -> None:
        self.api = api

    @abstractmethod
    def line(self, custom_id: str, route: str, body: bytes) -> bytes:
        """Return one request as it stands in a batch."""

    @abstractmethod
    async def prepare(self, lines: BinaryIO) -> str:
        """Do the steps before creation, which are free to repeat. Return the `ticket`."""

    @abstractmethod
    async def create(self, submission: Submission, lines: BinaryIO) -> str:
        """Create the batch and return its id. Each call that arrives is paid for."""

    @abstractmethod
    def could_match(self, submission: Submission, listed: JsonObject) -> bool:
        """Whether a listed batch may be the one that a submission created."""

    @abstractmethod
    def read_state(self, batch: JsonObject) -> BatchState:
        """Read a batch as the service describes it."""

    @abstractmethod
    def read_result(self, result: JsonObject) -> object:
        """Return the reply in one line of results, or raise its `ModelInvocationError`."""

    async def state(self, batch_id: str) -> BatchState:
        batch = await self.api.call("GET", f"/batches/{path_segment(batch_id)}")
        with self.api.typed_errors():
            return self.read_state(batch)

    async def cancel(self, batch_id: str) -> None:
        await self.api.call("POST", f"/batches/{path_segment(batch_id)}/cancel")

    async def search(self, submission: Submission) -> list[str]:
        """Return the ids of the account's batches that `could_match` this submission's."""
        return [
            self._id(each) async for each in self._listed() if self.could_match(submission, each)
        ]

    async def _listed(self) -> AsyncIterator[JsonObject]:
        params: dict[str, str | int] = {"limit": _PAGE_SIZE}
        while True:
            page = await self.api.call("GET", "/batches", params=params)
            with self.api.typed_errors():
                batches = member(page, "data", list)
            for batch in batches:
                yield batch
            if not (batches and page.get("has_more")):
                return
            if params.get(self._PAGE_CURSOR) == (last := self._id(batches[-1])):
                return
            params[self._PAGE_CURSOR] = last

    def _id(self, described: object) -> str:
        with self.api.typed_errors():
            found = member(described, "id", str)
            if not found:
                raise WireError("it has no id")
            return found


def path_segment(identifier: str) -> str:
    """Return a server's id in a form that cannot change the route that it is put in."""
    return quote(identifier, safe="")
