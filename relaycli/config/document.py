"""Validating a YAML file, and collecting its mistakes with their line numbers."""

from pathlib import Path
from typing import TypeVar, get_args

from pydantic import ValidationError
from pydantic.alias_generators import to_snake
from pydantic_core import ErrorDetails

from relaycli.config.fields import FromVariable, Settings
from relaycli.config.yaml_reader import Location, Node, read_yaml_file
from relaycli.core.errors import suggest

_S = TypeVar("_S", bound=Settings)

_MAX_PROBLEMS_SHOWN = 50
_MESSAGES = {
    "list_type": "this must be a list, as in [first, second]",
    "dict_type": "this must be a mapping of keys to values",
    "model_type": "this must be a mapping of keys to values",
    "string_type": "this must be text; put it in quotes",
    "too_short": "this list is empty; name at least one",
    "string_too_short": "this is empty; give it a value",
    "string_pattern_mismatch": "this must be FILE:FUNCTION, as in tools.py:add",
}


class YamlFile:
    """A parsed YAML file, and the problems found in it so far."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root, repeats = read_yaml_file(path)
        self._problems = [(repeat.line, str(repeat)) for repeat in repeats]

    def report(self, location: Location, message: str) -> None:
        where = ".".join(map(str, location))
        line = self.root.nearest(location).line
        self._problems.append((line, f"{where}: {message}" if where else message))

    def problems(self) -> list[str]:
        ordered = sorted(self._problems, key=lambda problem: problem[0])
        shown = [f"{self.path}:{line}: {text}" for line, text in ordered[:_MAX_PROBLEMS_SHOWN]]
        left = len(ordered) - len(shown)
        return [*shown, f"{self.path}: and {left} more"] if left else shown

    def members(self, *location: str) -> dict[str, Node]:
        """Return the mapping at `location`. One that is absent or left blank is empty."""
        node = self.root
        for step in location:
            if not isinstance(node.content, dict) or step not in node.content:
                return {}
            node = node.content[step]
        return node.content if isinstance(node.content, dict) else {}

    def require_mapping(self, *location: str) -> None:
        node = self.root.nearest(location)
        if not isinstance(node.content, dict) and node.value() is not None:
            self.report(location, _MESSAGES["dict_type"])

    def validate(self, kind: type[_S], location: Location) -> _S | None:
        node = self.root.nearest(location)
        while True:
            try:
                return kind.model_validate(node.value(), context=self.path.absolute().parent)
            except ValidationError as error:
                errors = error.errors()
            reread = [_reread_as_text(node, error) for error in errors]
            if not any(reread):
                break
        for details in errors:
            self.report((*location, *details["loc"]), _explain(details, kind))
        return None


def _reread_as_text(entry: Node, error: ErrorDetails) -> bool:
    """Where text is expected, reread a scalar such as `4.10` as text. Return whether it did."""
    scalar = entry.nearest(error["loc"])
    if error["type"] != "string_type" or not scalar.plain or error["input"] is None:
        return False
    scalar.plain = False
    return True


def _explain(error: ErrorDetails, kind: type[Settings]) -> str:
    key = str(error["loc"][-1]) if error["loc"] else ""
    if error["type"] == "missing":
        return "this is required; add it"
    if error["type"] == "extra_forbidden":
        keys = _keys_at(kind, error["loc"][:-1])
        if key in keys:
            return "this key is there in both spellings; keep one"
        if key.lower().replace("_", "") in ("apikey", "key", "token"):
            return "keys never stand in this file. Name a variable with 'api_key_env'."
        if key.lower() in ("temperature", "top_p", "top_k", "seed", "stop"):
            place = "a recipe, or in " if key.lower() != "top_k" and key.islower() else ""
            return (
                f"this belongs in {place}a profile's provider_options, as in {{{key.lower()}: …}}"
            )
        return f"unknown key. {suggest(key, keys)}"
    if error["type"] == "string_type" and error["input"] is None:
        return _MESSAGES["string_too_short"]
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "this must")
    return _MESSAGES.get(error["type"], message)


def _keys_at(kind: type[Settings], location: Location) -> list[str]:
    if "headers" in location:
        return list(FromVariable.model_fields)
    for step in location:
        if isinstance(step, str):
            kind = _settings_in(kind.model_fields[to_snake(step)].annotation) or kind
    names = (name for name in kind.model_fields if name != "is_available")
    return [name.removeprefix("answer_") for name in names]


def _settings_in(annotation: object) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_settings_in, get_args(annotation))), None)
