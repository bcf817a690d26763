"""The `Task` protocol: a row in, a result out. Batches and evals know their work only by this."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from relaycli.config.recipes import CheckSettings
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import CancelToken
from relaycli.core.types import JsonSchema
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.files.documents.reading import InputReader
from relaycli.runs.budget import Budget
from relaycli.runs.map import Map

Input = TypeVar("Input", bound=Hashable)
"""A row in the form that its task works on. Rows with equal inputs are repeats of each other."""

_Input_contra = TypeVar("_Input_contra", contravariant=True)


class Variables(NamedTuple):
    """The values that a task takes from a row."""

    used: frozenset[str]
    required: list[str]
    """Those that have no default, so that a row has to fill them."""
    defaults: Mapping[str, object]
    places: Mapping[str, str] = {}
    """The file and line that ask for a variable, where that is known."""


class Setting(NamedTuple):
    """What a task runs in: where its calls are recorded, and how it reads files and warns."""

    cassette: CassetteChoice
    front_end: FrontEnd
    reader: InputReader
    files: Sequence[Path]
    """Those that the task was read from, which no output may replace."""


class Statement(NamedTuple):
    """What a task was asked to do for one row, as a judge is shown it."""

    text: str
    files: tuple[FilePart, ...] = ()


class Tally(NamedTuple):
    """A line of a run's summary, with the cost of the calls that it describes."""

    text: str
    bill: Bill | None = None
    is_warning: bool = False


@dataclass(frozen=True)
class RowValues:
    """The input of a task that needs a row's values themselves. Equal ones have an equal `key`."""

    key: Hashable
    values: JsonObject = field(compare=False)
    files: tuple[FilePart, ...] = field(compare=False, default=())


class OpenTask(Protocol[_Input_contra]):
    """A task whose cassette, cache and tools are ready. `occurrence` numbers equal inputs."""

    def prepare(
        self, rows: Callable[[], Iterable[tuple[_Input_contra, int]]], *, fresh: bool
    ) -> None:
        """Fail now if these inputs could not be run. With `fresh`, forget their cached answers."""

    def expect_inputs(self, count: int, *, fresh: bool) -> None:
        """Like `prepare`, for about so many inputs that are only made as the run goes on."""

    def warnings(self, rows: Iterable[tuple[_Input_contra, int]]) -> Iterator[str]:
        """Say what the user should know before these inputs are run."""
        return iter(())

    def summary(self) -> Iterator[Tally]:
        """After the run, say what its steps or parts did."""
        return iter(())

    async def run(self, given: _Input_contra, occurrence: int, stop: CancelToken) -> SendResult:
        """Return a complete, valid result, or raise `ModelInvocationError`."""


class Preview(Protocol[_Input_contra]):
    """Says what a task would send, and adds up what that would cost."""

    is_complete: bool = True
    """False if there will be calls that cannot be known ahead."""

    @property
    def cached(self) -> int:
        """How many of the rows have an answer already."""

    def bill(self) -> Bill:
        """Return what the rest will take, as far as that can be known."""

    def describe(self, given: _Input_contra, occurrence: int) -> JsonObject: ...

    def warnings(self) -> Iterator[str]: ...

    def summary(self) -> Iterator[Tally]:
        """Say what the steps or parts will take."""
        return iter(())


class Task(Protocol[Input]):
    """Turns a row into a result. It holds nothing open until `open`."""

    name: str
    target: str
    variables: Variables
    json_schema: JsonSchema | None
    checks: Sequence[CheckSettings]
    setting: Setting
    concurrency: int
    """How many rows at once it takes to keep its models busy."""

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        """Raise `UsageError` if it could not keep this budget, or use a batch service."""

    def bind(self, values: JsonObject, *files: FilePart) -> Input:
        """Make the input for a row's values. Raises `UsageError`."""

    def statement(self, given: Input) -> Statement: ...

    def table_schema(self, inputs: Iterable[Input]) -> JsonSchema | None:
        """Return the schema from which a table of these inputs' results takes its columns."""
        return self.json_schema

    def open(
        self, rows: Map, source: Path | None, *, keeps_shortfalls: bool
    ) -> AbstractAsyncContextManager[OpenTask[Input]]:
        """Get ready to run the rows of `source` in a map."""

    def preview(
        self, source: Path | None, kept_in: CassetteChoice | None, *, provider_batch: bool
    ) -> AbstractAsyncContextManager[Preview[Input]]:
        """Get ready for a dry run. `kept_in` is `None` if no earlier answer would be used."""
