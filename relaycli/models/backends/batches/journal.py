"""The batches that have been sent and not yet collected.

Creating a batch is not idempotent, so each is written down before it is sent.
"""

import time
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from relaycli.core.errors import UsageError
from relaycli.core.json_model import JsonModel, Omittable
from relaycli.core.plumbing.jsontext import json_bytes
from relaycli.core.plumbing.storage import replacing
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.system.files import try_to_lock

# Both vendors delete results after about a month.
_KEPT_SECONDS = 32 * 24 * 3600
_POLL_SECONDS = 0.05


def owner_of(key: str) -> str:
    """Return the owner, such as a row, that a request's key starts with."""
    return key.partition("_")[0]


class Submission(JsonModel):
    """One batch. With no `batch_id` it is unconfirmed: it may or may not have been created."""

    schema_version: Literal[1] = 1
    nonce: str
    account: str
    """A short digest of the key that sent it."""
    route: str
    count: int
    size: int
    """In bytes."""
    ticket: str
    """What the service needs to create or find it."""
    batch_id: str = ""
    is_collected: bool = False
    """Whether some run has downloaded its results."""
    requests: list[str]
    """The keys of those whose results are still wanted."""
    packs: Omittable[dict[str, list[str]]] = None
    """The rows of each owner that is a pack, in order."""

    def wanted_packs(self) -> dict[str, list[str]]:
        owners = set(map(owner_of, self.requests))
        return {owner: rows for owner, rows in (self.packs or {}).items() if owner in owners}

    def rows(self) -> list[str]:
        """Return the row of each request, or the rows if it is a pack."""
        packs = self.packs or {}
        return [row for owner in map(owner_of, self.requests) for row in packs.get(owner, [owner])]


class Journal:
    """A folder with a file for each submission. With no folder, nothing is written."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._by_request: dict[str, Submission] = {}
        self._uncollected_by_owner: dict[str, Submission] = {}

    def submission_with(self, key: str) -> Submission | None:
        """Return the submission that has a request, as of when the journal was last locked."""
        return self._by_request.get(key)

    def uncollected_of(self, owner: str) -> Submission | None:
        """Return an uncollected submission with a request of this owner, as of the same time."""
        return self._uncollected_by_owner.get(owner)

    def how_to_give_up(self, *submissions: Submission) -> str:
        """Say which files to delete. A batch is paid for, so only the user gives one up."""
        paths = " and ".join(str(path) for each in submissions if (path := self.path(each)))
        return paths and f"To give it up and pay for its rows again, delete {paths}."

    def path(self, submission: Submission) -> Path | None:
        return self._folder / f"{submission.nonce}.json" if self._folder else None

    def age(self, submission: Submission) -> float:
        """Return the seconds since a submission was last written."""
        with suppress(FileNotFoundError):
            if path := self.path(submission):
                return time.time() - path.stat().st_mtime
        return 0

    def submissions(self) -> Iterator[Submission]:
        """Read the folder."""
        for path in sorted(self._folder.glob("*.json")) if self._folder else ():
            try:
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()
                else:
                    yield Submission.model_validate_json(path.read_bytes())
            except FileNotFoundError:
                continue
            except ValueError:
                raise UsageError(
                    f"{path} is damaged, or from a later relay. It stands for a provider's batch"
                    " that was not collected; delete it to give that batch up."
                ) from None

    @asynccontextmanager
    async def locked(self, options: ModelInvocationOptions) -> AsyncIterator[None]:
        """Keep other runs from sending for the length of the block, and read what they have."""
        assert self._folder
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("ab") as lock:
            while not try_to_lock(lock.fileno()):
                await options.pause(_POLL_SECONDS)
            self._by_request = {key: each for each in self.submissions() for key in each.requests}
            self._uncollected_by_owner = {
                owner_of(key): each
                for key, each in self._by_request.items()
                if not each.is_collected
            }
            yield

    def save(self, submission: Submission) -> None:
        if path := self.path(submission):
            with replacing(path, mode=0o600) as file:
                file.write(json_bytes(submission.to_json()))

    def remove(self, submission: Submission) -> None:
        if path := self.path(submission):
            path.unlink(missing_ok=True)

    def release(self, collected: Container[str], finished: Container[str]) -> None:
        """Mark batches as collected, by nonce, and strike out the requests of `finished` owners.

        An uncollected batch stays whole: what its owners have is from some other call. Lock the
        journal first.
        """
        for submission in self.submissions():
            if not (submission.is_collected or submission.nonce in collected):
                continue
            if not submission.is_collected:
                for key in submission.requests:
                    self._uncollected_by_owner.pop(owner_of(key), None)
            rest = [key for key in submission.requests if owner_of(key) not in finished]
            if not rest:
                self.remove(submission)
            elif len(rest) < len(submission.requests) or not submission.is_collected:
                self.save(submission.replace(requests=rest, is_collected=True))
