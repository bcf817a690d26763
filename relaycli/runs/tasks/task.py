"""A task turns one row into one result. It says what to ask, and the run sees to the rest."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from relaycli.config import templates
from relaycli.config.recipes import CheckSettings
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import JsonSchema
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.engine.job import Job, Prompt
from relaycli.engine.results import SendResult
from relaycli.files.documents.reading import InputReader
from relaycli.runs.ask import Ask
from relaycli.runs.budget import Budget
from relaycli.runs.checks.verdicts import Statement
from relaycli.runs.occurrences import Occurrences

Input = TypeVar("Input", bound=Hashable)
"""A row in the form that its task works on. Rows with equal inputs are equal rows."""


class Variables(NamedTuple):
    """The values that a task takes from a row."""

    used: frozenset[str]
    required: list[str]
    """Those that have no default, so that the table needs a column for them."""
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


class BoundRow(NamedTuple):
    """A row with its task's input, or with the `UsageError` that says why it has none."""

    number: int
    cells: JsonObject
    input: Any
    occurrence: int = 0
    """How many rows with an equal input came before it."""
    step_occurrences: Mapping[str, int] = {}
    goes_alone: bool = False
    """Whether it shares no call, even in a run that packs."""


@dataclass(frozen=True)
class RowValues:
    """The input of a task that needs a row's values themselves. Equal ones have an equal `key`."""

    key: Hashable
    values: JsonObject = field(compare=False)
    files: tuple[FilePart, ...] = field(compare=False, default=())


class Task(ABC, Generic[Input]):
    """Write `bind` and `run`. All else follows from the job, and may be overridden."""

    def __init__(self, job: Job) -> None:
        recipe = job.recipe
        self.job = job
        self.jobs = [job]
        """The jobs whose models it may ask."""
        self.name = recipe.name
        self.target = job.options.profile
        defaults = {**recipe.settings.vars, **recipe.variables}
        self.variables = Variables(recipe.settings.variables, recipe.missing, defaults)
        self.json_schema = job.json_schema
        self.checks: Sequence[CheckSettings] = recipe.settings.checks
        self.setting = Setting(job.cassette, job.front_end, job.reader, job.files)
        self.concurrency = job.runner.concurrency(self.target)
        """How many rows at once it takes to keep its models busy."""

    @abstractmethod
    def bind(self, values: JsonObject, *files: FilePart) -> Input:
        """Make the input for a row's values. Raises `UsageError`."""

    @abstractmethod
    async def run(self, given: Input, ask: Ask) -> SendResult:
        """Return the row's result, which may have a shortfall, or raise `ModelInvocationError`.

        It may be run again for the same row, as when a provider's batch has come back.
        """

    async def correct(
        self, given: Input, ask: Ask, result: SendResult, objection: str
    ) -> SendResult | None:
        """Have an answer mended that failed `validate`. Return `None` if no model can be asked."""
        return None

    async def start(self, resources: AsyncExitStack) -> None:
        """Start what it needs beside its models. A dry run does not call this."""

    def first_prompt(self, given: Input) -> Prompt | None:
        """Return the row's only prompt, if that is known before it runs."""
        return None

    def number_steps(self, given: Input, seen: Occurrences) -> dict[str, int]:
        """Return how many equal steps came before each of a row's, and count these in `seen`."""
        return {}

    def needed_variables(self) -> set[str]:
        """Return the variables without which there is nothing to ask, so that a row is skipped."""
        settings = self.job.recipe.settings
        texts = [settings.template, settings.system or ""]
        required = settings.prompt_variables.intersection(self.variables.required)
        return set(required.difference(*map(templates.tested_names, texts)))

    def statement(self, given: Input) -> Statement:
        """Say what the row asks for."""
        return Statement(str(given))

    def table_schema(self, inputs: Iterable[Input]) -> JsonSchema | None:
        """Return the schema from which a table of these inputs' results takes its columns."""
        return self.json_schema

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        """Raise `UsageError` if it could not keep this budget, or use a batch service."""
        for job in self.jobs:
            if job.cassette.mode != "replay":
                budget.require_prices(job.runner, job.options.profile)
            if provider_batch:
                _require_batch_service(job)
        if provider_batch and len({job.options.profile for job in self.jobs}) > 1:
            raise UsageError(advised(Advice.PROVIDER_BATCH, " takes one model for all calls"))


def _require_batch_service(job: Job) -> None:
    target = job.options.profile
    profile = job.runner.candidates(target).get(target)
    if profile is None or not profile.provider_record.batch_service:
        what = f"a model of {profile.provider}" if profile else "a composite"
        rule = f" is for the providers openai and anthropic, and '{target}' is {what}"
        raise UsageError(advised(Advice.PROVIDER_BATCH, rule))
    if job.tools:
        rule = " takes no tools: each step could take a day"
        raise UsageError(advised(Advice.PROVIDER_BATCH, rule))
