import pytest

from relaycli.core.schemas.parts import part_schema
from relaycli.core.schemas.validation import schema_fault, violations


@pytest.mark.parametrize(
    ("value", "schema", "fits"),
    [
        (19.99, {"multipleOf": 0.01}, True),
        (19.999, {"multipleOf": 0.01}, False),
        ("a", {"pattern": "^b"}, False),
        ("é", {"pattern": r"^\p{L}+$"}, True),
        (1, {"type": "objekt"}, False),
    ],
)
def test_violations(value, schema, fits):
    assert (violations(value, schema) == []) is fits


@pytest.mark.parametrize("schema", [{"$id": 7}, {"$schema": []}, {"$ref": "#/nowhere"}])
def test_a_schema_that_cannot_be_used(schema):
    assert schema_fault(schema)


def test_a_part_schema_follows_a_reference_to_a_boolean_schema():
    schema = {"properties": {"note": {"$ref": "#/$defs/anything"}}, "$defs": {"anything": True}}
    assert violations({"note": 1}, part_schema(schema)) == []


@pytest.mark.parametrize(
    ("reference", "elsewhere"),
    [
        ("#/$defs/a~0b", {"$defs": {"a~b": {"enum": ["x"]}}}),
        ("#/$defs/a%20b", {"$defs": {"a b": {"enum": ["x"]}}}),
        ("#mark", {"$defs": {"a": {"$anchor": "mark", "enum": ["x"]}}}),
        ("#/properties/other/properties/code", {}),
    ],
)
def test_a_part_schema_keeps_what_a_reference_says(reference, elsewhere):
    other = {"type": "object", "properties": {"code": {"enum": ["x"]}}}
    listed = {"type": "array", "items": {"$ref": reference}}
    fields = {"one": {"$ref": reference}, "many": listed, "other": other}
    schema = part_schema({"type": "object", "properties": fields, **elsewhere})
    assert violations({"one": "x", "many": ["x"]}, schema) == []
    assert violations({"one": None, "other": None}, schema) == []
    for wrong in ({"one": "y"}, {"many": ["y"]}, {"many": [None]}):
        assert violations(wrong, schema)


def test_a_part_gives_a_pair_whole_or_not_at_all():
    pair = {"type": "array", "prefixItems": [{"type": "string"}, {"type": "integer"}]}
    schema = part_schema({"properties": {"pair": pair | {"items": False, "minItems": 2}}})
    assert [
        bool(violations({"pair": each}, schema)) for each in (["a", 1], None, ["a"], [1, 1])
    ] == [
        False,
        False,
        True,
        True,
    ]
