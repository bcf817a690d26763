"""Holding JSON to the types of the official SDKs, which `shapes.json` restates as schemas."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from relaycli.conformance.findings import Defect, Finding
from relaycli.conformance.replies import defects
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.core.plumbing.text import one_line

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

# By the end of a field's path. Any other field's defect is `OFF_SHAPE`.
_DEFECT_OF_FIELD = {
    r"tool_calls\[\]\.index": defects.NO_CALL_INDEX,
    r"arguments": defects.ODD_ARGUMENTS,
    r"tool_calls\[\]\.id|call_id": defects.BAD_CALL_ID,
    r"finish_reason|stop_reason": defects.NO_STOP_REASON,
    # No client needs these to read a reply, and the vendors have not always sent them.
    r"created|created_at|logprobs|sequence_number|_tokens_details\.\w+": defects.MINOR_FIELD,
    r"parallel_tool_calls|tool_choice|tools|server_tool_use\.\w+": defects.MINOR_FIELD,
}
_VALUE_LENGTH = 40


def check_shape(value: object, shape: str) -> Iterator[Finding]:
    """Yield a finding for each field of `value` that the type named `shape` does not allow."""
    for error in _validator(shape).iter_errors(value):  # type: ignore[arg-type]
        for path, complaint in _complaints(error):
            yield _defect_of(path).found(f"{path or 'the reply'} {complaint}", subject=path)


def _complaints(error: "ValidationError") -> Iterator[tuple[str, str]]:
    steps = ("[]" if isinstance(step, int) else f".{step}" for step in error.absolute_path)
    path = "".join(steps).lstrip(".")
    expected: Any = error.validator_value
    given: Any = error.instance
    if error.validator == "required":
        for name in expected:
            if name not in given:
                yield f"{path}.{name}".lstrip("."), "is missing"
        return
    if isinstance(expected, str):
        expected = [expected]
    names = (json_text(each) if error.validator == "enum" else each for each in expected)
    shown = one_line(json_text(given), _VALUE_LENGTH)
    if isinstance(given, dict):
        shown = f"an object, {shown}"
    yield path, f"is {shown}, not {' or '.join(names)}"


def _defect_of(path: str) -> Defect:
    for ending, defect in _DEFECT_OF_FIELD.items():
        if re.search(f"({ending})$", path):
            return defect
    return defects.OFF_SHAPE


def _by_type(
    validator: Any, schemas: JsonObject, value: object, _: object
) -> Iterator["ValidationError"]:
    """The keyword `byType`: an object's `type` picks its schema. Other types are let through."""
    kind = value.get("type") if isinstance(value, dict) else None
    if isinstance(kind, str) and kind in schemas:
        yield from validator.descend(value, schemas[kind])


@cache
def _validator(shape: str) -> "Validator":
    from jsonschema import Draft202012Validator, validators

    shapes = parse_json((files(__package__) / "shapes.json").read_bytes())
    extended = validators.extend(Draft202012Validator, {"byType": _by_type})  # type: ignore[no-untyped-call]
    validator: Validator = extended(shapes | {"$ref": f"#/$defs/{shape}"})
    return validator
