"""The second try at matching a request: without what differs between runs and means the same."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from relaycli.core.digest import canonical_digest, canonical_json
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.store.labels import model_of, without_labels
from relaycli.store.masks.masker import PLACEHOLDER
from relaycli.store.masks.rules import CUSTOM
from relaycli.store.masks.strings import looks_like_json

TOOL_RESULTS = "tool-results"

# Two of these can be equal by chance. Two equal ids or addresses are one thing.
_EQUAL_BY_CHANCE = (CUSTOM, "date", "time", "key")
# gemini-cli keeps a folder for each project, and one for each session below it.
_GEMINI_FOLDER = re.compile(r"(?<=/\.gemini/tmp/)[\w.-]+(?:/[0-9a-f-]{36})?")
_PARTS_WITH_OWN_IDS = ("functionCall", "functionResponse")
_CALL_IDS = ("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId")
_HOLDERS_OF_CALLS = ("messages", "input", "tool_calls", "content", "toolUse", "toolResult")
_BODIES = ("json", "form", "query")


class LooseForm(NamedTuple):
    """A request's key, and its placeholders in the order in which equal keys have them."""

    key: str
    placeholders: list[str]


def loose_form(request: JsonObject, ignored: Sequence[str] = ()) -> LooseForm:
    """Reduce a stored request. `ignored` has dotted paths, and may have `tool-results`."""
    plain = _normalised(without_labels(request), hides_results=TOOL_RESULTS in ignored)
    if model_of(request):
        _number_calls(plain.get("json"), {})
    for path in (each.split(".") for each in ignored if each != TOOL_RESULTS):
        for holder in (plain, *map(plain.get, _BODIES)):
            _remove(holder, path)
    plain = {name: value for name, value in plain.items() if value != {}}
    numbers: dict[str, int] = {}
    placeholders = []

    def renumbered(found: re.Match[str]) -> str:
        placeholders.append(found[0])
        if found[1] in _EQUAL_BY_CHANCE:
            return f"<{found[1]}>"
        return f"<{found[1]}-{numbers.setdefault(found[0], len(numbers))}>"

    text = PLACEHOLDER.sub(renumbered, canonical_json(plain))
    return LooseForm(canonical_digest(text.encode(errors="replace")), placeholders)


def _normalised(value: Any, *, hides_results: bool, name: str = "") -> Any:
    """Return a copy, in which JSON inside a string is a value like any other."""
    if isinstance(value, str):
        with suppress(ValueError):
            if looks_like_json(value):
                return _normalised(parse_json(value, max_nesting=50), hides_results=False)
        return _GEMINI_FOLDER.sub("", value)
    if isinstance(value, list):
        return [_normalised(item, hides_results=hides_results) for item in value]
    if not isinstance(value, dict):
        return value
    left_out = ["id"] if name in _PARTS_WITH_OWN_IDS else []
    if hides_results and _is_result(value, name):
        left_out += ["content", "output", "response"]
    return {
        key: _normalised(member, hides_results=hides_results, name=key)
        for key, member in value.items()
        if key not in left_out
    }


def _number_calls(value: Any, numbers: dict[str, int]) -> None:
    """Put its place in the request in place of each tool call's id, which a client may make up.

    A result whose call is not in the request keeps its id, since only that says what it answers.
    """
    if isinstance(value, list):
        for item in value:
            _number_calls(item, numbers)
    if not isinstance(value, dict):
        return
    if "role" in value:
        value.pop("id", None)
    is_call = "function" in value or ("name" in value and value.keys() & {"arguments", "input"})
    for name in _CALL_IDS:
        call_id = value.get(name)
        if isinstance(call_id, str) and (is_call or call_id in numbers):
            value[name] = numbers.setdefault(call_id, len(numbers))
    if is_call or _is_result(value, ""):  # What they hold is the user's own data.
        return
    for name in _HOLDERS_OF_CALLS:
        _number_calls(value.get(name), numbers)


def _is_result(value: JsonObject, name: str) -> bool:
    kind = str(value.get("type"))
    is_typed = kind == "tool_result" or kind.endswith("_call_output")
    return is_typed or value.get("role") == "tool" or name in ("functionResponse", "toolResult")


def _remove(value: Any, path: Sequence[str]) -> None:
    step, *rest = path
    if isinstance(value, dict):
        keys: list[Any] = [key for key in value if step in ("*", key)]
    elif isinstance(value, list):
        keys = [at for at in range(len(value)) if step in ("*", str(at))]
    else:
        return
    for key in reversed(keys):
        if rest:
            _remove(value[key], rest)
        else:
            del value[key]
