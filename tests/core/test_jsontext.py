import json

import pytest
from hypothesis import given

from relaycli.core.plumbing.jsontext import json_bytes, parse_json
from tests.support.strategies import json_values


@given(json_values)
def test_any_value_comes_back(value):
    assert parse_json(json_bytes(value)) == value


@pytest.mark.parametrize("innermost", ["[]", "[1]", '{"a":"[["}'])
def test_nesting_of_200_is_the_limit(innermost):
    deepest = "[" * 199 + innermost + ",{}" + "]" * 199
    assert parse_json(deepest) == json.loads(deepest)
    with pytest.raises(ValueError, match="200 levels"):
        parse_json(f"[{deepest}]")


@pytest.mark.parametrize("text", ["NaN", "[-Infinity]", "1e400"])
def test_what_is_no_json_number_is_refused(text):
    with pytest.raises(ValueError, match="not a JSON number"):
        parse_json(text)
