"""The keywords of `Project.run` and `Project.batch`. They match the command's options."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict, TypeVar

from relaycli.core.errors import require_counts, suggest
from relaycli.core.events import Status
from relaycli.core.file_part import FilePart
from relaycli.core.flags import Flag, flags_of, keyword_type
from relaycli.core.plumbing.tasks import MaybeAwaitable, refuse_async
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import AnswerSchema
from relaycli.core.types import ModelToolCall, ToolResultPart
from relaycli.engine.front_end import PathLike
from relaycli.engine.results import StepResult
from relaycli.engine.session_options import ToolLike
from relaycli.project.call_keywords import CassetteKeywords, ServerKeywords
from relaycli.runs.batch.options import BatchOptions, RowOptions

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


def _count(name: str, value: object) -> None:
    require_counts(**{name: value})


def _list(name: str, value: object) -> None:
    if isinstance(value, str | os.PathLike | FilePart):
        raise TypeError(f"{name} is a list; put the name in one")


class RecipeKeywords(TypedDict, total=False):
    """What goes into a recipe, and how it is run."""

    model: Annotated[str | None, Flag("A profile, or PROVIDER:MODEL.", "TARGET", "--model -m")]
    vars: Annotated[
        Mapping[str, object] | None,
        Flag("Set one of the recipe's variables. Repeatable.", "K=V", "--var", takes=list[str]),
    ]
    files: Annotated[
        Sequence[PathLike | FilePart] | None,
        Flag(
            "Add a file, a folder or a 'glob'. Repeatable.",
            "FILE",
            "--file -f",
            takes=list[Path],
            check=_list,
        ),
    ]
    encoding: Annotated[str, Flag("The encoding of the input.", "NAME", default="utf-8")]
    as_text: Annotated[bool, Flag("Send a PDF's or a web page's text in its place.")]
    system: Annotated[str | None, Flag("The system prompt.", "TEXT")]
    schema: Annotated[
        AnswerSchema | PathLike | None,
        Flag(
            "Answer in JSON: 'name, age: int', or a JSON Schema or its file.", "SCHEMA", takes=str
        ),
    ]
    extract: Annotated[bool, Flag("Give only the answer's first code block.", names="--extract -x")]
    tools: Annotated[
        Sequence[str | ToolLike] | None,
        Flag(
            "Offer a tool, or an MCP server's tools. Repeatable.",
            "NAME",
            "--tool",
            takes=list[str],
            check=_list,
        ),
    ]
    mcp: Annotated[
        Sequence[PathLike] | None,
        Flag(
            "Offer the servers of an .mcp.json. Repeatable.", "FILE", takes=list[Path], check=_list
        ),
    ]
    yes: Annotated[bool, Flag("Run tools without asking.", names="--yes -y")]
    max_steps: Annotated[
        int | None,
        Flag(
            "The most model calls for one answer, with tools (default 10).",
            "N",
            min=1,
            check=_count,
        ),
    ]
    max_output_tokens: Annotated[
        int | None, Flag("The most tokens that a reply may have.", "N", min=1)
    ]
    temperature: Annotated[float | None, Flag("The sampling temperature.", "T", min=0)]
    top_p: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    options: Annotated[
        Mapping[str, Any] | None,
        Flag(
            "Pass an option to the provider. V is JSON or text. Repeatable.",
            "K=V",
            "--option",
            takes=list[str],
        ),
    ]
    allow_partial: Annotated[bool, Flag("Accept text that was cut short.")]
    split: Annotated[
        int | str | None,
        Flag("Send a long input in parts: auto, N or 'N pages'.", "SIZE", takes=str),
    ]
    quotes: Annotated[
        Sequence[str] | None,
        Flag(
            "Check that this field of the answer is a quote from the input. Repeatable.",
            "FIELD",
            "--quote",
            takes=list[str],
            check=_list,
        ),
    ]
    max_cost: Annotated[float | None, Flag("Stop at this many US dollars.", "USD", min=0)]


class RunOptions(RecipeKeywords, ServerKeywords, CassetteKeywords, Hooks, total=False):
    """What `relay run` takes. `None` is the same as leaving an option out."""


_RUN_FLAGS = flags_of(RunOptions)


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
            default: object = False if keyword_type(kind) is bool else None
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
    refuse_async(on_notice=options.get("on_notice"), on_status=options.get("on_status"))
    for name, flag in _RUN_FLAGS.items():
        if flag.check:
            flag.check(name, options.get(name))
