from hypothesis import given
from hypothesis import strategies as st

from relaycli.core.redaction import Redactor


@given(st.lists(st.text("ab", min_size=8, max_size=10), max_size=3), st.text("abc", max_size=14))
def test_a_stream_holds_back_the_longest_end_that_could_become_a_key(keys, text):
    starts = [key[:size] for key in keys for size in range(len(key))]
    longest = max((len(start) for start in starts if text.endswith(start)), default=0)
    assert Redactor(keys).unfinished(text) == longest
