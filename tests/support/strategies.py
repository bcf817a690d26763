import json

from hypothesis import strategies as st

# Any string that JSON can carry, lone surrogates included.
json_strings = st.text(
    st.characters(exclude_categories=()) | st.sampled_from('\ud83d\ude00\u2028\x1b\n"\\'),
    max_size=12,
).map(lambda text: json.loads(json.dumps(text)))

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e9, 1e9) | json_strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(json_strings, inner, max_size=3),
    max_leaves=8,
)
