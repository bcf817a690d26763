"""What all rows of a run share of one model: its job, its cache, its window and its prefix."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Literal

import anyio

from relaycli.core.advice import Advice, advised
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import PromptReuse
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.job import OpenJob, Prompt
from relaycli.engine.runner import Runner
from relaycli.engine.session_options import SessionOptions
from relaycli.engine.windows import window_of
from relaycli.models.backends.provider_options import unwrapped
from relaycli.runs.row_key import RowKey
from relaycli.runs.shared_prefix import SharedPrefix

if TYPE_CHECKING:
    from relaycli.runs.row_cache import RowCache
    from relaycli.store.records import Plan

Sharing = Literal["always", "never", "unless sampled"]
"""When equal rows share one answer."""

# No model's window is smaller, so a shorter input is not worth asking a server about.
_MIN_WINDOW = 1000


class OpenModel:
    """One of a task's jobs, ready for calls. With no `cache`, no earlier answer is looked for."""

    def __init__(
        self, job: OpenJob, cache: "RowCache | None", sharing: Sharing, *, marks_prefix: bool
    ) -> None:
        self.job = job
        self.cache = cache
        self.follows_plans = True
        """Whether to cut inputs as earlier runs did. A fresh run does not."""
        self.shares_answers = shares_answers(job.runner, job.options, sharing)
        self.slots = anyio.Semaphore(job.runner.concurrency(job.options.profile))
        """For a task that makes many calls for one row at once."""
        self.learnt_window: int | None = None
        self.prefix = SharedPrefix()
        self.reuse: PromptReuse | None = None
        profiles = job.runner.candidates(job.options.profile).values()
        self.marks_prefix = marks_prefix and any(each.caches_prompts for each in profiles)
        self._stated_window: int | None = None
        self._has_asked_for_window = False
        self._asking_for_window = anyio.Lock()

    @property
    def is_replay(self) -> bool:
        return self.cache is not None and self.cache.mode == "replay"

    def key(self, job: OpenJob, prompt: Prompt, occurrence: int) -> RowKey:
        """Return what a turn's answers are kept under."""
        digest = invocation_digest(job.first_request(prompt))
        return RowKey(digest, 0 if self.shares_answers else occurrence)

    def kept_reply(
        self, job: OpenJob, prompt: Prompt, occurrence: int
    ) -> ModelInvocationResult | None:
        """Return the first reply that this run would find for a prompt, if any."""
        if self.cache is None or self.cache.mode == "record":
            return None
        return self.cache.kept_reply(self.key(job, prompt, occurrence), job.first_request(prompt))

    def plan(self, kind: "type[Plan]", piece: str) -> "Plan | None":
        """Return what an earlier run chose for a piece of its input, if this one is to follow."""
        return self.cache.plan(kind, piece) if self.cache and self.follows_plans else None

    def keep_plan(self, kind: "type[Plan]", piece: str, **choice: object) -> None:
        """Store a choice, so that later runs make the same calls."""
        if self.cache:
            self.cache.keep_plan(kind, piece, **choice)

    async def window(self, tokens: int) -> int | None:
        """Return the context window, if it is known and could matter for so many tokens."""
        if tokens < _MIN_WINDOW:
            return self.job.runner.lead_profile(self.job.options.profile).context_window_tokens
        async with self._asking_for_window:
            if not self._has_asked_for_window:
                self._stated_window = await self._find_window()
                self._has_asked_for_window = True
        return min(filter(None, [self._stated_window, self.learnt_window]), default=None)

    def expect_prompts(self, prompts: Iterable[Prompt], unpaid: Iterable[object]) -> None:
        """Have the provider cache what these prompts begin with."""
        if not self.marks_prefix or self.is_replay:
            return
        for prompt in prompts:
            self.prefix.add(prompt)
        if self.prefix.rows < 2:
            return
        reuse = self.prefix.reuse(self.job.first_request(self.prefix.first))
        # A write costs more than a plain call, so it takes two rows that are still to be paid for.
        if reuse and len(list(islice(unpaid, 2))) == 2:
            self.reuse = reuse

    def expect_several(self) -> None:
        """Like `expect_prompts`, for prompts that are only made as the run goes on."""
        if self.prefix.rows:
            return
        recipe = self.job.recipe
        names = {"input", *recipe.missing}
        with suppress(UsageError):  # What two made-up rows share, the real ones will.
            made_up = [recipe.render(dict.fromkeys(names, value)) for value in "ab"]
            self.expect_prompts(made_up, made_up)

    def warnings(self, prompts: Iterable[tuple[Prompt, int]], shown: Prompt) -> Iterator[str]:
        """Say what the user should know before these prompts are sent. `shown` is typical."""
        if notice := self.job.withheld_notice(shown):
            yield notice
        if hint := self.prefix.hint():
            yield hint
        cassette = self.job.runner.cassette
        if not (self.cache and cassette and cassette.mode == "record" and cassette.size):
            return
        held = 0
        for prompt, occurrence in prompts:
            key = self.key(self.job, prompt, occurrence)
            held += self.cache.kept_reply(key, self.job.first_request(prompt)) is not None
        if held:
            holds = f"{cassette.path} already has {counted(held, 'row')} of these, which "
            yield advised(holds, Advice.RECORD_PAYS_AGAIN)

    async def _find_window(self) -> int | None:
        return await window_of(self.job.runner, self.job.options.profile)


def shares_answers(runner: Runner, options: SessionOptions, sharing: Sharing) -> bool:
    """Whether equal rows share one answer."""
    if sharing != "unless sampled":
        return sharing == "always"
    if options.tools:
        return False
    temperatures: list[object] = [options.temperature]
    for profile in runner.candidates(options.profile).values():
        temperatures.append(
            unwrapped(profile.provider_options, profile.provider).get("temperature")
        )
    return not any(isinstance(each, int | float) and each > 0 for each in temperatures)
