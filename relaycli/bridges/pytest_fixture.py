"""The `relay` fixture."""

import os
import shutil
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, cast

import pytest
from anyio.from_thread import BlockingPortal, start_blocking_portal

from relaycli.bridges.capture import HOW_TO_RECORD, PLUGIN
from relaycli.bridges.capture.capturing import Capture
from relaycli.bridges.capture.fixture import CaptureFixture
from relaycli.bridges.capture.places import Marks, Place
from relaycli.bridges.capture.plugin import Plugin
from relaycli.bridges.capture.pruning import CassetteUse
from relaycli.config.discovery import LoadedConfig, load_config
from relaycli.core.advice import Advice, Wording
from relaycli.core.errors import ReplayMissError, UsageError
from relaycli.core.plumbing.network import proxies_before_capture
from relaycli.core.plumbing.text import printable
from relaycli.core.schemas.answer import require_usable
from relaycli.core.types import ModelToolCall
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.engine.history import MessageLike
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner, send
from relaycli.project.keywords import RunOptions
from relaycli.project.project import Project
from relaycli.project.tasks import single_run
from relaycli.runs.run import Run
from relaycli.store.matcher import CassetteMode
from relaycli.store.records import Invocation, Record
from relaycli.store.verify import valid_records

_CONFIGS = pytest.StashKey[dict[Path, LoadedConfig]]()


class _FixtureFrontEnd(FrontEnd):
    """The fixture's front end. Its calls bypass any capture, so that they are recorded once."""

    wording: ClassVar[Wording] = {
        Advice.ANY_MODEL: "@pytest.mark.relay(model=…) names the model that a test replays.",
        Advice.RECORD_MISSING: HOW_TO_RECORD,
        Advice.RERUN_TOOLS: "run pytest with --relay-record",
    }

    def __init__(self, test: pytest.Item, capture: Capture | None, use: CassetteUse) -> None:
        self._test = test
        self._capture = capture
        self._use = use

    @property
    def environment(self) -> Mapping[str, str]:
        return self._capture.own_environment() if self._capture else super().environment

    def load_config(self, profiles_file: Path | None) -> LoadedConfig:
        """Search from the test's folder, once for all its tests."""
        config, folder = self._test.config, self._test.path.parent
        configs = config.stash.setdefault(_CONFIGS, {})
        if folder not in configs:
            configs[folder] = load_config(profiles_file, os.environ, folder)
        loaded = configs[folder]
        masks = (*loaded.config.masks, *config.getini("relay_mask"), *Marks.of(self._test).masks)
        return loaded._replace(config=loaded.config._replace(masks=masks))

    def note_use(self, record: Record) -> None:
        self._use.keys.add(record.key)

    def note_miss(self, message: str) -> None:
        if self._capture:
            self._capture.problems.append(printable(message))


class RelayFixture(CaptureFixture):
    """Runs recipes and conversations on one test's cassette, and makes captured calls fail.

    `run` and `send` are for sync tests, `arun` and `asend` for async ones. All raise
    `IncompleteAnswerError` for an answer that falls short.
    """

    _error = UsageError

    def __init__(self, request: pytest.FixtureRequest) -> None:
        super().__init__(request)
        self._config = request.config
        self._plugin = cast(Plugin, request.config.pluginmanager.get_plugin(PLUGIN))
        self._model, self._place = Marks.of(request.node).model, Place.of_test(request.node)
        self._mode = cast(CassetteMode, self._plugin.selection.mode_for(self._place))
        pruning = self._plugin.pruning
        self._use = pruning.use_of(self._place) if pruning else CassetteUse()
        self._front_end = _FixtureFrontEnd(request.node, self._capture, self._use)
        self._resources = ExitStack()
        if self._capture:
            proxies_before_capture.append(self._capture.own_proxies)
            self._resources.callback(proxies_before_capture.pop)

    def __exit__(self, *_: object) -> None:
        with self._resources:
            if "runner" in vars(self):
                self._portal.call(self._project.aclose)

    @cached_property
    def cassette_path(self) -> Path:
        """This test's cassette."""
        self._use.was_handed_out = True
        return self._place.path

    @cached_property
    def runner(self) -> Runner:
        """A runner on this test's cassette, to hand to the code under test."""
        self._use.needs_file = True
        if self._mode == "replay" and not self._path.exists():
            message = f"{self._place.path} does not exist. {HOW_TO_RECORD}"
            self._front_end.note_miss(message)
            raise ReplayMissError(message)
        if self._capture and self._mode != "replay":
            self._capture.ask("POST", "direct")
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
        if not job.recipe.settings.is_plain:
            _ = self.runner
            options.pop("profile", None)
            return await self._project.run(recipe, text, **{**choices, "schema": None, **options})
        if "system_prompt" in options:
            settings = job.recipe.settings.model_copy(update={"system": None})
            job = job._replace(recipe=job.recipe._replace(settings=settings))
        if isinstance(schema, dict):
            require_usable(schema)
        elif schema is not None:
            options["schema"] = job.options.schema  # It may have been a file's name.
        _ = self.runner  # Says what to do if the cassette is missing.
        result = await single_run(Run(), job).answer(options)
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
    def _path(self) -> Path:
        """The cassette to use: its own, or after a renaming the likeliest one that has no test."""
        own = self._place.path
        former = self._plugin.inventory.former_cassettes(self._config, own)
        with_calls = (p for p in former if any(isinstance(r, Invocation) for r in valid_records(p)))
        if self._mode == "record" or not (found := next(with_calls, None)):
            return own
        if self._mode == "replay" and not self._plugin.pruning:
            return found
        own.parent.mkdir(exist_ok=True)
        return Path(shutil.copyfile(found, own))

    @cached_property
    def _project(self) -> Project:
        choice = CassetteChoice(self._path, self._mode)
        return Project(self._plugin.profiles_file, choice, front_end=self._front_end)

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
