import pytest

from relaycli.schemas.validation import schema_fault, violations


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
