"""The `relay` fixture."""

import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import pytest
from anyio.from_thread import BlockingPortal, start_blocking_portal

from relaycli.cassette.recording import CassetteMode
from relaycli.config.discovery import LoadedConfig, load_config
from relaycli.core.advice import Advice, Wording
from relaycli.core.errors import ReplayMissError, UsageError
from relaycli.core.types import ModelToolCall
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.engine.history import MessageLike
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner, send
from relaycli.project.options import RunOptions
from relaycli.project.project import Project
from relaycli.schemas.answer import require_usable

_CONFIGS = pytest.StashKey[dict[Path, LoadedConfig]]()
_HOW_TO_RECORD = "To record it, run pytest with --relay-record-missing or --relay-record."
_MAX_NAME_LENGTH = 100


class _PytestFrontEnd(FrontEnd):
    wording: ClassVar[Wording] = {
        Advice.ANY_MODEL: "@pytest.mark.relay(model=…) names the model that a test replays.",
        Advice.RECORD_MISSING: _HOW_TO_RECORD,
        Advice.RERUN_TOOLS: "run pytest with --relay-record",
    }

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request

    def load_config(self, profiles_file: Path | None) -> LoadedConfig:
        """Search from the test's folder, once for all its tests."""
        configs = self._request.config.stash.setdefault(_CONFIGS, {})
        if (folder := self._request.path.parent) not in configs:
            configs[folder] = load_config(profiles_file, os.environ, folder)
        return configs[folder]


class RelayFixture:
    """Runs recipes and conversations on one test's cassette.

    `run` and `send` are for sync tests, `arun` and `asend` for async ones. All raise
    `IncompleteAnswerError` for an answer that falls short.
    """

    def __init__(self, request: pytest.FixtureRequest) -> None:
        marker = request.node.get_closest_marker("relay")
        marked = marker.kwargs if marker else {}
        if marker and (marker.args or marked.keys() - {"model", "cassette"}):
            raise UsageError("@pytest.mark.relay takes only model= and cassette=")
        self.cassette_path: Path = request.path.parent / (
            marked.get("cassette") or _cassette_name(request)
        )
        self._model: str | None = marked.get("model")
        self._mode: CassetteMode = request.config.getoption("relay_mode")
        named = request.config.getoption("relay_profiles")
        self._project = Project(
            request.config.invocation_params.dir / named if named else None,
            CassetteChoice(self.cassette_path, self._mode),
            front_end=_PytestFrontEnd(request),
        )
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            if "runner" in vars(self):
                self._portal.call(self._project.aclose)

    @cached_property
    def runner(self) -> Runner:
        """A runner on this test's cassette, to hand to the code under test."""
        if self._mode == "replay" and not self.cassette_path.exists():
            raise ReplayMissError(f"{self.cassette_path} does not exist. {_HOW_TO_RECORD}")
        return self._project.runner()

    def run(
        self, recipe: str, text: str = "", /, *, vars: dict[str, Any] | None = None, **options: Any
    ) -> SendResult:
        """Run a recipe as `relay run` does. `options` are those of `SessionOptions`."""
        __tracebackhide__ = True
        return self._wait_for(partial(self.arun, recipe, text, vars=vars, **options))

    def send(self, messages: Iterable[MessageLike], /, **options: Any) -> SendResult:
        """Take one turn. `options` are those of `SessionOptions`."""
        __tracebackhide__ = True
        return self._wait_for(partial(self.asend, messages, **options))

    async def arun(
        self, recipe: str, text: str = "", /, *, vars: dict[str, Any] | None = None, **options: Any
    ) -> SendResult:
        """Like `run`, for async tests."""
        __tracebackhide__ = True
        schema = options.get("schema")
        choices: RunOptions = {
            "vars": vars,
            "model": options.get("profile") or self._model,
            "options": options.pop("options", None),
            # As in `send`, any valid schema will do: this one escapes the check for typos.
            "schema": {} if isinstance(schema, dict) else schema,
            "approve": _require_approve_option,
        }
        job = self._project.prepare(recipe, text, choices)
        job.recipe.require_input()
        prompt = job.recipe.render({})
        if "system_prompt" in options:
            prompt = prompt._replace(system=None)
        if isinstance(schema, dict):
            require_usable(schema)
        elif schema is not None:
            options["schema"] = job.options.schema  # It may have been a file's name.
        _ = self.runner  # Says what to do if the cassette is missing.
        async with job.open() as opened:
            result = await opened.with_options(**options).turn(prompt).run()
        result.raise_for_shortfall()
        return result

    async def asend(self, messages: Iterable[MessageLike], /, **options: Any) -> SendResult:
        """Like `send`, for async tests."""
        __tracebackhide__ = True
        target = self._project.choose_target(options.get("profile"), self._model)
        options.setdefault("approve", _require_approve_option)
        session = replace(self._project.session_options(target), **options)
        result = await send(self.runner, session, messages)
        result.raise_for_shortfall()
        return result

    @cached_property
    def _portal(self) -> BlockingPortal:
        return self._resources.enter_context(start_blocking_portal())

    def _wait_for(self, call: Callable[[], Awaitable[SendResult]]) -> SendResult:
        __tracebackhide__ = True
        try:
            return self._portal.call(call)
        except ReplayMissError as miss:
            raise miss.with_traceback(None) from None  # The frames would only bury the diff.


def _require_approve_option(call: ModelToolCall) -> bool:
    raise UsageError(f"The tool '{call.name}' needs approval: pass approve=lambda call: True")


def _cassette_name(request: pytest.FixtureRequest) -> str:
    name = request.node.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^a-zA-Z0-9_.\[\]-]", "_", name)[:_MAX_NAME_LENGTH]
    # Parameters that differ only in what was replaced, or in case, must not share a file.
    if safe != name or re.search(r"\[.*[A-Z]", name):
        safe += f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"cassettes/{request.path.stem}/{safe}.jsonl"
