import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from relaycli.core.code_blocks import fenced, first_code_block


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("So:\n```make\nall:\n\techo  \n\n```\n```\nsecond\n```", "all:\n\techo  \n\n"),
        ("```\r\na\r\n```\r\n", "a\r\n"),
        ("~~~ sh\n```\n~~~", "```\n"),
        ("````\n```py\nx\n```\n````", "```py\nx\n```\n"),
        ("```md\n# A\n```py\nx\n```\nend\n```", "# A\n```py\nx\n```\nend\n"),
        ("1. Run:\n   ```\n   a\n     b\nc\n   ```", "a\n  b\nc\n"),
        ("- ```sh\n  a\n  ```", "a\n"),
        ("> ```\n> a\n>\n> ```", "a\n\n"),
        ("```\nnever closed", "never closed"),
        ("Only `a` and\n```b``` here", None),
        ("    f(x)\n    ~~~~^^^", None),
    ],
)
def test_the_first_block_is_exact(text, code):
    assert first_code_block(text) == code


@given(st.text(alphabet="`~ \t\na>-"))
def test_a_fenced_text_comes_back_as_commonmark_reads_it(text):
    [token] = MarkdownIt().parse(fenced(text))
    assert first_code_block(fenced(text)) == token.content == text + "\n"
