import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.core.digest import canonical_json, invocation_digest
from relaycli.core.types import ModelInvocationRequest, ModelMessage, ProviderState
from tests.support.command import DATA
from tests.support.strategies import json_values

VECTORS = [json.loads(line) for line in (DATA / "digest-vectors.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_agrees_with_the_typescript_package(vector):
    assert canonical_json(vector["value"]) == vector["canonical"]
    assert invocation_digest(vector["value"]) == vector["digest"]
    if vector["name"].startswith("request-"):
        assert invocation_digest(ModelInvocationRequest(**vector["value"])) == vector["digest"]


@given(json_values)
def test_canonical_json_keeps_the_value(value):
    assert json.loads(canonical_json(value)) == value


@given(
    json_values | st.floats() | st.integers() | st.dictionaries(st.text("019a\uff5e😀"), st.none())
)
def test_the_quick_way_writes_what_the_full_way_does(value):
    # No request with a fraction in it can take the quick way.
    assert canonical_json([value, 0.5]) == f"[{canonical_json(value)},0.5]"


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_no_float_loses_a_digit(number):
    assert float(canonical_json(number)) == number


@given(st.dictionaries(st.text() | st.integers(0, 2**33).map(str), st.integers()))
def test_key_order_does_not_matter(members):
    assert invocation_digest(members) == invocation_digest(dict(reversed(members.items())))


@given(json_values)
def test_a_request_keeps_unknown_fields_and_null_outputs(value):
    part = {"type": "tool-result", "id": "1", "name": "t", "output": value}
    plain = {"messages": [{"role": "tool", "content": [part], "later": value}], "future": value}
    assert invocation_digest(ModelInvocationRequest(**plain)) == invocation_digest(plain)


def test_provider_state_stays_out_of_the_digest():
    plain = ModelMessage(role="assistant", content="hi")
    signed = plain.replace(provider_state=ProviderState("anthropic", {"signature": "abc"}))
    assert invocation_digest(signed) == invocation_digest(plain)
