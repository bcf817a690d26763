"""A dry run of long inputs: their parts, and what those would cost."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import counted
from relaycli.core.plumbing.urls import is_loopback_url
from relaycli.engine.job import OpenJob
from relaycli.engine.pricing import Bill
from relaycli.engine.stack import backend_settings
from relaycli.engine.windows import known_window, window_of
from relaycli.files.documents.parts import Span
from relaycli.runs.tasks.prompt import PromptPreview
from relaycli.runs.tasks.split.cutting import Cutter
from relaycli.runs.tasks.task import Preview, RowValues, Tally


async def preview_window(job: OpenJob) -> int | None:
    """Find the window as a run would, but ask no server beyond this machine."""
    runner, target = job.runner, job.options.profile
    profile = runner.lead_profile(target)
    if not job.recipe.settings.split:
        return None
    if window := known_window(profile):
        return window
    with suppress(ModelInvocationError, UsageError):
        if is_loopback_url(backend_settings(profile, runner.credentials).base_url or ""):
            return await window_of(runner, target)
    return None


class SplitPreview(Preview[RowValues]):
    """Describes an input that fits as a plain prompt, and any other by its `parts`."""

    def __init__(
        self, prompts: PromptPreview, cutter_for: Callable[[RowValues], Cutter], window: int | None
    ) -> None:
        self._prompts, self._cutter_for, self._window = prompts, cutter_for, window
        self._counts: Counter[str] = Counter()

    @property
    def cached(self) -> int:
        return self._counts["cached"]

    def bill(self) -> Bill:
        return self._prompts.bill()

    def describe(self, given: RowValues, occurrence: int) -> JsonObject:
        try:
            cutter = self._cutter_for(given)
        except UsageError as error:
            return {"error": {"code": "INVALID_REQUEST", "message": error.message}}
        spans, before = self._spans(cutter, occurrence), self._prompts.cached
        parts = [self._prompts.describe_on(*cutter.request(span), occurrence) for span in spans]
        self._counts["cached"] += self._prompts.cached - before == len(parts)
        if len(parts) == 1:
            return parts[0]
        self._counts.update(inputs=1, parts=len(parts), cached_parts=self._prompts.cached - before)
        head = {name: parts[0][name] for name in ("target", "models")}
        return head | {
            "parts": [
                {"of": cutter.document.describe(span), "tokens": cutter.document.tokens(span)}
                | {name: value for name, value in part.items() if name not in head}
                for span, part in zip(spans, parts, strict=True)
            ]
        }

    def warnings(self) -> Iterator[str]:
        if not self._prompts.job.recipe.settings.split:
            yield from self._prompts.warnings()
        elif too_long := self._prompts.too_long:
            yield f"{counted(too_long, 'part')} will not fit the window, and will be cut again."
        if self._counts["unknown"]:
            yield (
                "The model's window is not known ahead, so a long input may go in more parts than "
                "are shown. Give its profile `context_window_tokens`."
            )

    def summary(self) -> Iterator[Tally]:
        if inputs := self._counts["inputs"]:
            cached = self._counts["cached_parts"]
            parts = f"{counted(self._counts['parts'], 'part')} ({cached:,} cached)"
            yield Tally(f"{counted(inputs, 'input')} will go in {parts}; combining may take more")

    def _spans(self, cutter: Cutter, occurrence: int) -> list[Span]:
        whole = cutter.document.whole
        if not (cutter.document.pages and cutter.question.job.recipe.settings.split):
            return [whole]

        def as_planned(span: Span) -> list[Span]:
            spans = cutter.planned(span)
            return spans if len(spans) == 1 else [s for each in spans for s in as_planned(each)]

        if len(spans := as_planned(whole)) > 1 or not cutter.needs_window(occurrence):
            return spans
        self._counts["unknown"] += self._window is None
        size = cutter.size_within(self._window, whole)
        return [s for each in cutter.cut(whole, size) for s in as_planned(each)] if size else spans
