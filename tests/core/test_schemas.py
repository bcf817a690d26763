import pytest

from relaycli.core.schemas.parts import Merger, part_schema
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
    assert Merger(schema, [{"note": 1}, {}]).value == {"note": 1}
