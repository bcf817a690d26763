"""Schemas as zod, OpenAPI and older drafts write them; and patterns that could take for ever."""

import pytest
from jsonschema import Draft202012Validator

from relaycli.core.schemas import patterns
from relaycli.core.schemas.modern import modernised
from relaycli.core.schemas.validation import schema_fault, schema_mistake, violations

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
POSITIVE = {"type": "number", "minimum": 0, "exclusiveMinimum": True}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "nullable": True}, None, 1),
        (DRAFT_7 | {"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        (
            {
                "allOf": [{"$ref": "#/$defs/s"}],
                "nullable": True,
                "$defs": {"s": {"type": "string"}},
            },
            None,
            1,
        ),
        (POSITIVE, 0.5, 0),
        (DRAFT_4 | POSITIVE, 0.5, 0),
        (DRAFT_7 | POSITIVE, 0.5, 0),
        ({"maximum": 1, "exclusiveMaximum": False}, 1, 2),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"properties": {"nullable": {"type": "boolean"}}}, {"nullable": True}, {"nullable": None}),
        ({"pattern": r"^\p{Lu}(?<rest>\p{L}+)\u{21}$"}, "Éa!", "éa!"),
    ],
)
def test_a_schema_means_what_its_writer_meant(schema, good, bad):
    assert schema_mistake(schema) is None
    assert violations(good, schema) == []
    assert bool(violations(bad, schema)) is True


def test_what_is_sent_is_of_the_current_draft():
    sent = modernised(DRAFT_4 | {"properties": {"a": POSITIVE | {"nullable": True}}})
    Draft202012Validator.check_schema(sent)
    assert sent == {"properties": {"a": {"type": ["number", "null"], "exclusiveMinimum": 0}}}


WORDS, HOSTILE = r"^(\w+\s?)*$", "a" * 59 + "!"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": WORDS}, HOSTILE),
        (DRAFT_7 | {"pattern": WORDS, "items": {"$ref": "#"}}, [HOSTILE]),
        ({"propertyNames": {"pattern": WORDS}}, {HOSTILE: 1}),
        ({"patternProperties": {WORDS: {}}, "additionalProperties": False}, {HOSTILE: 1, "b": 1}),
    ],
)
def test_a_pattern_that_backtracks_fails_its_answer(schema, value):
    [fault] = violations(value, schema)
    assert "does not match" in fault
    assert repr(WORDS) in fault


def test_a_match_that_runs_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(patterns, "MAX_EVALUATION_SECONDS", 0.05)
    assert "past the limit" in violations(HOSTILE, {"not": {"pattern": "^(a|aa)+$"}})[0]


def test_a_pattern_too_large_to_compile_is_refused():
    assert schema_fault({"pattern": "^([0-9a-f]){320}:([0-9a-f]){640}:([0-9a-f]){640}$"}) is None
    assert "regex" in schema_fault({"pattern": "((a{9999}){9999}){9999}"})
