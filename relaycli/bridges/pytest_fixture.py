"""The `relay` fixture."""

import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import pytest
from anyio.from_thread import BlockingPortal, start_blocking_portal

from relaycli.cassette.store import Cassette, CassetteMode
from relaycli.config.discovery import LoadedConfig, default_target, load_config
from relaycli.core.errors import ReplayMissError, UsageError, suggest
from relaycli.core.providers import DEMO_TARGET
from relaycli.core.types import ModelToolCall
from relaycli.engine.job import Job, session_options
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner
from relaycli.engine.toolbox import open_tools
from relaycli.engine.turn import MessageLike, send

_CONFIGS = pytest.StashKey[dict[Path, LoadedConfig]]()
_ADVICE = "To record it, run pytest with --relay-record-missing or --relay-record."
_LONGEST_NAME = 100


class RelayFixture:
    """`run` and `send` are for sync tests, `arun` and `asend` for async ones.

    All raise `IncompleteAnswerError` for an answer that falls short.
    """

    def __init__(self, request: pytest.FixtureRequest) -> None:
        marker = request.node.get_closest_marker("relay")
        marked = marker.kwargs if marker else {}
        if marker and (marker.args or marked.keys() - {"model", "cassette"}):
            raise UsageError("@pytest.mark.relay takes only model= and cassette=")
        self._model: str | None = marked.get("model")
        self._mode: CassetteMode = request.config.getoption("relay_mode")
        self._loaded = _config_for(request)
        self._resources = ExitStack()
        self.cassette_path: Path = request.path.parent / (
            marked.get("cassette") or _cassette_name(request)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            if self._mode != "replay" and "runner" in vars(self):
                self._portal.call(self.runner.aclose)

    @cached_property
    def runner(self) -> Runner:
        """A runner on this test's cassette, to hand to the code under test."""
        if self._mode == "replay" and not self.cassette_path.exists():
            raise ReplayMissError(f"{self.cassette_path} does not exist. {_ADVICE}")
        if self._mode != "replay" and (approval := self._loaded.pending):
            raise approval.refusal()
        cassette = self._resources.enter_context(Cassette(self.cassette_path, self._mode))
        return Runner(self._loaded.config.profiles, os.environ, cassette=cassette)

    def run(
        self, recipe: str, text: str = "", /, *, vars: dict[str, Any] | None = None, **options: Any
    ) -> SendResult:
        """Run a recipe by name. `options` are those of `SessionOptions`."""
        __tracebackhide__ = True
        return self._wait_for(partial(self.arun, recipe, text, vars=vars, **options))

    def send(self, messages: Iterable[MessageLike], /, **options: Any) -> SendResult:
        __tracebackhide__ = True
        return self._wait_for(partial(self.asend, messages, **options))

    async def arun(
        self, recipe: str, text: str = "", /, *, vars: dict[str, Any] | None = None, **options: Any
    ) -> SendResult:
        __tracebackhide__ = True
        config = self._loaded.config
        if (settings := config.recipes.get(recipe)) is None:
            raise UsageError(f"There is no recipe '{recipe}'. {suggest(recipe, config.recipes)}")
        job = Job(recipe, settings, vars or {}, [text] if text else [])
        if job.missing:
            raise UsageError(f"The recipe '{recipe}' needs a value for {', '.join(job.missing)}")
        rendered, prompt = job.render(session_options(self._target(settings.profile), config), {})
        with _advising():
            async with open_tools(settings.tools, config, self.runner.cassette) as tools:
                own = {
                    "profile": rendered.profile,
                    "system_prompt": rendered.system_prompt,
                    "schema": settings.answer_schema,
                    "max_output_tokens": settings.max_output_tokens,
                    "tools": tools,
                }
                return await self.asend([prompt], **own | options)

    async def asend(self, messages: Iterable[MessageLike], /, **options: Any) -> SendResult:
        __tracebackhide__ = True
        defaults = session_options(options.get("profile") or self._target(), self._loaded.config)
        options.setdefault("approve", _nobody_to_ask)
        with _advising():
            result = await send(self.runner, replace(defaults, **options), messages)
        result.raise_for_shortfall()
        return result

    def _target(self, of_recipe: str | None = None) -> str:
        default = default_target(self._loaded.config, os.environ)
        return self._model or of_recipe or default or DEMO_TARGET

    @cached_property
    def _portal(self) -> BlockingPortal:
        return self._resources.enter_context(start_blocking_portal())

    def _wait_for(self, call: Callable[[], Awaitable[SendResult]]) -> SendResult:
        __tracebackhide__ = True
        try:
            return self._portal.call(call)
        except ReplayMissError as miss:
            raise miss.with_traceback(None) from None  # The diff says it all; the frames bury it.


def _nobody_to_ask(call: ModelToolCall) -> bool:
    raise UsageError(f"The tool '{call.name}' needs approval: pass approve=lambda call: True")


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except ReplayMissError as miss:
        if _ADVICE not in miss.message:
            miss.message += f"\n{_ADVICE}"
        raise


def _config_for(request: pytest.FixtureRequest) -> LoadedConfig:
    configs, folder = request.config.stash.setdefault(_CONFIGS, {}), request.path.parent
    if folder not in configs:
        named = request.config.getoption("relay_profiles")
        path = request.config.invocation_params.dir / named if named else None
        configs[folder] = load_config(path, os.environ, folder)
    return configs[folder]


def _cassette_name(request: pytest.FixtureRequest) -> str:
    name = request.node.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^a-zA-Z0-9_.\[\]-]", "_", name)[:_LONGEST_NAME]
    # Parameters that differ only in what was replaced, or in case, must not share a file.
    if safe != name or re.search(r"\[.*[A-Z]", name):
        safe += f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"cassettes/{request.path.stem}/{safe}.jsonl"
