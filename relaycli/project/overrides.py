"""Applying a run's options: profile overrides, inherited options and hooks."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from relaycli.config.model import Config
from relaycli.config.schema import ModelProfile
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.events import Event, Notice, Status
from relaycli.core.plumbing.tasks import MaybeAwaitable
from relaycli.core.types import ModelToolCall
from relaycli.engine.runner import Runner
from relaycli.engine.session_options import ToolLike
from relaycli.engine.toolbox import require_no_approval
from relaycli.project.keywords import Hooks, RunOptions, split_keywords

# These are about one recipe's own input and answer.
_NOT_INHERITED = ("vars", "files", "system", "schema", "tools", "mcp", "split", "quotes", "extract")


def overridden_profiles(
    runner: Runner, targets: Iterable[str], options: RunOptions, jobs: int | None
) -> dict[str, ModelProfile]:
    """Return the targets' profiles, with the server, the provider's options and `jobs` as given."""
    base_url, api_key_env = options.get("base_url"), options.get("api_key_env")
    overrides = {}
    for target in targets:
        candidates = runner.candidates(target)
        if target not in candidates and (base_url or api_key_env):
            raise UsageError(advised(f"'{target}' is a composite; ", Advice.ONE_MODEL))
        for name, profile in candidates.items():
            changed = profile.with_server(base_url, api_key_env)
            if more := options.get("options"):
                changed = changed.with_options(more)
            overrides[name] = changed.with_concurrency(jobs) if jobs else changed
    return overrides


def inherited_options(options: RunOptions, target: str | None) -> RunOptions:
    """Return the options that a step or a combiner inherits. It may have its own `target`."""
    kept = {name: value for name, value in options.items() if name not in _NOT_INHERITED}
    if target and target != options.get("model"):
        kept |= {"model": target, "base_url": None, "api_key_env": None, "options": None}
    return cast("RunOptions", kept)


def approver(
    options: RunOptions, tools: Iterable[str | ToolLike], config: Config, *, runs_tools: bool
) -> Callable[[ModelToolCall], MaybeAwaitable[bool]] | None:
    """Return the run's `approve` hook. Raise `UsageError` if a tool needs one and there is none."""
    approve = options.get("approve")
    if approve:
        return approve
    if options.get("yes"):
        return lambda _: True
    if runs_tools:
        require_no_approval(tools, config)
    return None


def call_hook(hooks: Hooks, event: Event) -> None:
    """Pass a run's event to the hook that is for it."""
    if isinstance(event, Notice) and (on_notice := hooks.get("on_notice")):
        on_notice(event.text)
    elif isinstance(event, Status) and (on_status := hooks.get("on_status")):
        on_status(event)


def options_among(options: RunOptions, group: type) -> dict[str, Any]:
    """Return the options of one group that are set."""
    chosen, _ = split_keywords(options, group)
    return {name: value for name, value in chosen.items() if value not in (None, False)}
