"""The keywords of `Project.run` and `Project.batch`. They match the command's options."""

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from relaycli.core.errors import UsageError, require_counts, suggest
from relaycli.core.events import Status
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.tasks import MaybeAwaitable, refuse_async
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import AnswerSchema
from relaycli.core.types import ModelToolCall, ToolResultPart
from relaycli.engine.front_end import PathLike
from relaycli.engine.results import StepResult
from relaycli.engine.session_options import ToolLike
from relaycli.runs.batch.options import BatchOptions, RowOptions

if TYPE_CHECKING:
    from relaycli.store.cassette import Cassette

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Hooks(TypedDict, total=False):
    """Passed on to `SessionOptions`, which describes them."""

    approve: Callable[[ModelToolCall], MaybeAwaitable[bool]] | None
    cancel: CancelToken | None
    scope: str | None
    on_text: Callable[[str], object] | None
    on_reasoning: Callable[[str], object]
    on_tool_call: Callable[[ModelToolCall], object]
    on_tool_result: Callable[[ToolResultPart], object]
    on_step_finish: Callable[[StepResult], MaybeAwaitable[object]]
    on_status: Callable[[Status], object]
    on_notice: Callable[[str], object]


class CassetteKeywords(TypedDict, total=False):
    """A cassette for one run, in place of the project's."""

    record: PathLike | None
    replay: PathLike | None
    cassette: "PathLike | Cassette | None"
    any_model: bool
    rerun_tools: bool


class RunOptions(Hooks, CassetteKeywords, total=False):
    """What `relay run` takes. `None` is the same as leaving an option out."""

    max_cost: float | None
    """In dollars. Once it is spent, no further row or step is started."""
    model: str | None
    vars: Mapping[str, object] | None
    files: Sequence[PathLike | FilePart] | None
    encoding: str
    as_text: bool
    system: str | None
    schema: AnswerSchema | PathLike | None
    tools: Sequence[str | ToolLike] | None
    yes: bool
    max_steps: int | None
    max_output_tokens: int | None
    temperature: float | None
    top_p: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    options: Mapping[str, Any] | None
    """Joins the profile's `provider_options`."""
    allow_partial: bool
    split: int | str | None
    quotes: Sequence[str] | None
    base_url: str | None
    api_key_env: str | None


class EvalKeywords(RunOptions, RowOptions, total=False):
    """The keywords of `Project.eval`."""


class BatchKeywords(RunOptions, BatchOptions, total=False):
    """The keywords of `Project.batch`."""


def with_signature(keywords: type) -> Callable[[_Method], _Method]:
    """List the budget and these keywords in a method's signature, for `help` and `inspect`."""

    def spell_out(method: _Method) -> _Method:
        signature = inspect.signature(method)
        *named, rest = signature.parameters.values()
        for name, kind in ({"max_cost": float} | keywords.__annotations__).items():
            default: object = False if kind is bool else None
            if name == "wait":
                default = "15m"
            named.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        vars(method)["__signature__"] = signature.replace(parameters=[*named, rest])
        return method

    return spell_out


def split_keywords(options: Mapping[str, Any], group: type) -> tuple[Any, Any]:
    """Return the options that belong to a group, and the others."""
    own = {name: value for name, value in options.items() if name in group.__annotations__}
    return own, {name: value for name, value in options.items() if name not in own}


def check_keywords(options: Mapping[str, Any]) -> None:
    """Raise for a keyword that `RunOptions` lacks, and for values that would be misread."""
    for name in options.keys() - RunOptions.__annotations__:
        advice = suggest(name, [known for known in BatchKeywords.__annotations__ if known != name])
        raise TypeError(f"There is no option '{name}'. {advice}")
    for name in ("files", "tools", "quotes"):
        if isinstance(options.get(name), str | os.PathLike | FilePart):
            raise TypeError(f"{name} is a list; put the name in one")
    refuse_async(on_notice=options.get("on_notice"), on_status=options.get("on_status"))
    require_temperature(options.get("temperature"))
    require_counts(
        max_steps=options.get("max_steps"), max_output_tokens=options.get("max_output_tokens")
    )


def require_temperature(temperature: object) -> None:
    """Raise unless it is `None` or a number that some provider may take."""
    is_number = isinstance(temperature, int | float) and 0 <= temperature < math.inf
    if temperature is not None and not is_number:
        raise UsageError(f"A temperature is a number of 0 or more, not {temperature!r}")
