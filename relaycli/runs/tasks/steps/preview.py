"""A dry run of steps: those whose requests are known ahead, and a word on the others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from relaycli.config import templates
from relaycli.config.steps import Step
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import counted
from relaycli.engine.pricing import Bill
from relaycli.runs.tasks.steps.values import bind_step
from relaycli.runs.tasks.task import Preview, RowValues, Tally, Task


class StepsPreview(Preview[RowValues]):
    """Previews each step. One whose condition reads an earlier step counts as always running."""

    def __init__(
        self, steps: Sequence[tuple[Step, Task[Any], Preview[Any]]], later: Sequence[str]
    ) -> None:
        self._steps, self._later = steps, later
        self._rows: Counter[str] = Counter()
        self._cached = 0
        self._awaits: dict[str, list[str]] = {}
        """For each step, the earlier ones that its request is made of."""
        self._may_be_skipped: set[str] = set()
        for step, _, _ in steps:
            if step.when and templates.variables(templates.condition(step.when)) & {*self._awaits}:
                self._may_be_skipped.add(step.name)
            self._awaits[step.name] = sorted(step._replace(when=None).used & {*self._awaits})
        is_known = all(preview.is_complete for _, _, preview in steps)
        self.is_complete = is_known and not (later or any(self._awaits.values()))

    @property
    def cached(self) -> int:
        return self._cached

    def bill(self) -> Bill:
        total = Bill()
        for _, _, preview in self._steps:
            total.add_bill(preview.bill())
        return total

    def describe(self, given: RowValues, occurrence: int) -> JsonObject:
        described: JsonObject = {}
        is_cached = self.is_complete
        for step, task, preview in self._steps:
            if awaits := self._awaits[step.name]:
                described[step.name] = {"awaits": awaits}
                continue
            unconditional = step._replace(when=None) if step.name in self._may_be_skipped else step
            try:
                own = bind_step(unconditional, task, given.values, given.files, (), ())
            except UsageError as error:
                described[step.name] = {"error": {"code": "INVALID_REQUEST", "message": str(error)}}
                continue
            before = preview.cached
            described[step.name] = None if own is None else preview.describe(own, occurrence)
            self._rows[step.name] += own is not None
            is_cached &= own is None or preview.cached > before
        self._cached += is_cached
        return {"steps": described}

    def warnings(self) -> Iterator[str]:
        return (warning for _, _, preview in self._steps for warning in preview.warnings())

    def summary(self) -> Iterator[Tally]:
        for step, _, preview in self._steps:
            name = step.name
            if awaits := self._awaits[name]:
                yield Tally(f"{name}: not known ahead, since it reads {' and '.join(awaits)}")
                continue
            bound = "at most " if name in self._may_be_skipped else ""
            rows, cached = counted(self._rows[name], "row"), f"{preview.cached:,} cached"
            known = cached if preview.is_complete else "its calls not known ahead"
            yield Tally(f"{name}: {bound}{rows}, {known}", preview.bill())
        for name in self._later:
            yield Tally(f"{name}: not known ahead, since it runs on groups")
