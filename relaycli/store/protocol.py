"""What a turn needs of the place where its calls are kept."""

from collections.abc import Collection, Hashable
from typing import Protocol

from relaycli.core.advice import Wording
from relaycli.core.errors import ReplayMissError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelInvocationRequest
from relaycli.store.masks.calls import MaskedCall
from relaycli.store.masks.masker import Masks
from relaycli.store.matcher import CassetteMode, Matcher, Repeats
from relaycli.store.records import Invocation, Record, Source


class Store(Protocol):
    """A `Cassette`, or one row's share of the batch cache."""

    mode: CassetteMode
    rerun_tools: bool
    wording: Wording
    matcher: Matcher
    masks: Masks

    @property
    def fingerprints(self) -> set[str]:
        """The fingerprints of the models that it has calls of."""

    def append(self, data: JsonObject) -> None: ...

    def find(self, *key: Hashable) -> Record | None: ...

    def calls(
        self, digest: str, asked: Collection[Source], *, first: bool = False
    ) -> Repeats[Invocation]:
        """Return the sound records of a request that fit any of these sources.

        With `first`, an answer that a batch got later replaces none.
        """

    def masked_call(self, request: JsonObject, asked: Collection[Source]) -> MaskedCall:
        """Return a request in the form by which it is stored and found."""

    def wants_file(self, sha256: str) -> bool:
        """Whether a file that a request sends has to be stored with it."""

    def miss(self, explanation: str = "") -> ReplayMissError:
        """Make the error for something that replay needs and the store lacks."""

    def miss_of_call(self, request: ModelInvocationRequest, target: str) -> ReplayMissError:
        """Make that error for a call."""
