"""A batch's outcomes, and their form in JSON Lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.results import SendResult


class RowAnswer(NamedTuple):
    """What an output says of a row. With an `error`, the value is what was good of its work."""

    value: object
    error: str | None = None


@dataclass(frozen=True, slots=True)
class RowOutcome:
    """What became of one row of a batch. It has a `result` or an `error`, or it was skipped."""

    row: int
    """The row's number, from 1."""
    input: JsonObject
    """The row's cells."""
    result: SendResult | None = None
    error: ModelInvocationError | None = None
    answered_by: Literal["model", "packed", "classifier"] | None = None
    """Set for each answer of a batch with `agreement`."""
    steps: Mapping[str, SendResult | ModelInvocationError | None] = field(
        default_factory=dict, repr=False
    )
    """How each step of a recipe with steps ended, by name. One that was skipped has `None`."""

    @property
    def skipped(self) -> bool:
        """Whether the row was left out, because a variable that it has to fill is blank."""
        return self.result is None and self.error is None

    @property
    def replies(self) -> Sequence[ModelInvocationResult]:
        """What the model replied for this row, even if that ended in an error."""
        ending = self.result or self.error
        return ending.replies if ending else ()

    def answer(self, *, structured: bool) -> RowAnswer | None:
        """Return what its line will say, unless it was skipped."""
        if self.result:
            return RowAnswer(self.result.output_json if structured else self.result.text)
        if self.error:
            return RowAnswer(self.error.partial_output, self.error.summary)
        return None


class JsonLayout(NamedTuple):
    """One object for each outcome. With `inputs`, it has only those of the row's cells."""

    structured: bool
    inputs: Sequence[str] | None = None

    def lines(self, outcome: RowOutcome) -> Iterator[JsonObject]:
        cells = outcome.input
        if self.inputs is not None:
            cells = {name: cells[name] for name in self.inputs if name in cells}
        line: JsonObject = {"row": outcome.row, "input": cells}
        if outcome.result:
            line |= outcome.result.to_json(structured=self.structured)
        if outcome.answered_by:
            line["answeredBy"] = outcome.answered_by
        if outcome.error:
            if outcome.error.partial_output is not None:
                line["output"] = outcome.error.partial_output
            line["error"] = outcome.error.to_json()
        if outcome.skipped:
            line["skipped"] = True
        yield line

    def answer_in(self, lines: Sequence[JsonObject]) -> RowAnswer | None:
        """Read a row's lines back."""
        line = lines[0] if lines else {}
        error = line.get("error")
        if isinstance(error, dict):
            return RowAnswer(line.get("output"), f"{error.get('code')}: {error.get('message')}")
        if "outputText" in line:
            return RowAnswer(line.get("output", line["outputText"]))
        return None
