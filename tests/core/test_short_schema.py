from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.core.errors import UsageError
from relaycli.core.schemas.short import expand_short_schema, is_short_schema

TEXT = {"type": "string"}


def closed(**properties):
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **required}


@pytest.mark.parametrize(
    ("kind", "schema"),
    [
        ("str", TEXT),
        ("int", {"type": "integer"}),
        ("float", {"type": "number"}),
        ("bool", {"type": "boolean"}),
        ("date", {"type": "string", "format": "date"}),
        ("bug | new idea|date", {"type": "string", "enum": ["bug", "new idea", "date"]}),
        ("1|2|3", {"type": "integer", "enum": [1, 2, 3]}),
        ("int|null", {"type": ["integer", "null"]}),
        ("a|b|null", {"type": ["string", "null"], "enum": ["a", "b", None]}),
        ("[a|b]", {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}}),
        ("[{a, b}]", {"type": "array", "items": closed(a=TEXT, b=TEXT)}),
    ],
)
def test_each_type(kind, schema):
    assert expand_short_schema(f"größe,\n x: {kind},") == closed(größe=TEXT, x=schema)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("age: itn", "Did you mean 'int'"),
        ("age int", "'age: int'"),
        ("a, a", "two fields"),
        ("a: [str", "']' is missing"),
        ("a: str]", "closes nothing"),
        ("a: int|str", "several types"),
        ("a: x|", "missing for 'a'"),
        ("a: x|y b: int", "a comma after"),
        (" , ", "no field"),
        ("a: " + "[" * 5000, "too deeply"),
    ],
)
def test_a_mistake_is_named(text, named):
    with pytest.raises(UsageError, match=named):
        expand_short_schema(text)


@pytest.mark.parametrize("text", ["{}", " [1]", "a.json", "a, b.YAML", "dir/name", r"C:\a\b"])
def test_json_and_files_are_no_short_schemas(text):
    assert not is_short_schema(text)


@given(st.lists(st.sampled_from([*"ab:,|[]{} \n1", "int", "null", "x:"])).map("".join))
def test_any_text_gives_a_valid_schema_or_a_usage_error(text):
    with suppress(UsageError):
        jsonschema.Draft202012Validator.check_schema(expand_short_schema(text))
