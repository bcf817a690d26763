"""Tools from Python functions."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from relaycli.core.errors import UsageError
from relaycli.core.json_model import faults_of
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.tasks import maybe_await
from relaycli.core.schemas.formats import ClassSchema
from relaycli.core.schemas.walk import subschemas
from relaycli.core.system.threads import in_daemon_thread
from relaycli.engine.tools.base import DiscoverableTool, ToolError
from relaycli.engine.tools.version import ToolVersion

_loaded_sources: dict[str, bytes] = {}
"""What each module was made from, by its name."""


def function_tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    keywords: Sequence[str] | Callable[[], Sequence[str]] = (),
    needs_approval: bool = False,
    timeout_ms: float | None = None,
) -> DiscoverableTool:
    """A tool with the function's name, its docstring, and a schema from its signature.

    A function that is not async runs in a thread, which a timeout abandons but cannot stop.
    """
    name = name or function.__name__
    try:
        parameters = _parameters_of(function)
        schema = ClassSchema(parameters.model_json_schema())
    except (PydanticUserError, NameError) as error:
        raise UsageError(f"The parameters of '{name}' have no JSON Schema: {error}") from None
    for node in subschemas(schema):
        node.pop("title", None)

    async def execute(arguments: JsonObject) -> Any:
        try:
            values = parameters.model_validate(arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {'; '.join(faults_of(error))}") from None
        fields = parameters.model_fields
        call = partial(function, **{str(fields[field].alias): value for field, value in values})
        result = call() if inspect.iscoroutinefunction(function) else await in_daemon_thread(call)
        return await maybe_await(result)

    return DiscoverableTool(
        name=name,
        description=description or inspect.getdoc(function),
        input_schema=schema,
        execute=execute,
        keywords=keywords,
        needs_approval=needs_approval,
        timeout_ms=timeout_ms,
        origin=_origin_of(function),
        version=ToolVersion(_source_of(function)),
    )


def file_tool(reference: str, folder: Path, name: str) -> DiscoverableTool:
    """A tool from the function that `FILE:NAME` names. This runs the file."""
    file_name, _, _ = reference.rpartition(":")
    version = ToolVersion(reference, [folder / file_name])
    version.freeze()
    return replace(function_tool(load_function(reference, folder), name=name), version=version)


def _source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def _origin_of(function: Callable[..., Any]) -> str:
    """Identify a function for the batch cache, by its name, source and the strings it holds."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    instance = getattr(function, "__self__", None)
    held = list(getattr(instance, "__dict__", {}).values())
    with suppress(ValueError):  # A cell is empty until its variable is set.
        held += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    # Names and paths say whose data it reads. Other values may be state that changes as it runs.
    source = _source_of(function) + repr(
        [str(value) for value in held if isinstance(value, str | Path)]
    )
    return repr([getattr(function, "__module__", ""), name, str(Path.cwd()), source])


def _parameters_of(function: Callable[..., Any]) -> type[BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    # Aliased, since a parameter may be called `schema` or `_hidden`, and a field may not.
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default: Any = ... if parameter.default is parameter.empty else parameter.default
            hint = hints.get(name, Any)
            if isinstance(default, FieldInfo):  # As in `days: int = Field(3)`.
                fields[f"p{position}"] = Annotated[hint, default, Field(alias=name)]
            else:
                fields[f"p{position}"] = (hint, Field(default, alias=name))
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def load_function(reference: str, folder: Path) -> Callable[..., Any]:
    """The function that `FILE:NAME` names. This runs the file."""
    file_name, _, name = reference.rpartition(":")
    path = (folder / file_name).resolve()
    function: Callable[..., Any] | None = getattr(_load_module(path), name, None)
    if not callable(function):
        raise UsageError(f"{path} has no function '{name}'")
    return function


def _load_module(path: Path) -> ModuleType:
    """Run a file, unless this process has already run it as it is now."""
    name = f"relay_tools:{path.with_suffix('')}"
    try:
        source = path.read_bytes()
        if name in sys.modules and _loaded_sources.get(name) == source:
            return sys.modules[name]
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        # As for a script, so that it can import its neighbours.
        sys.path.append(str(path.parent))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # Not through the loader, whose bytecode cache misses a quick edit of the same length.
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        sys.modules.pop(name, None)
        raise UsageError(f"Cannot load {path}: {type(error).__name__}: {error}") from error
    _loaded_sources[name] = source
    return module
