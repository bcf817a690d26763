"""Guessing the size of a text in tokens, with no tokenizer."""

import re
from collections.abc import Iterable

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.types import ModelInvocationRequest

LEAST_CACHED_TOKENS = 512
"""No provider caches a shorter prompt. Most want more, and ignore the request at no cost."""

_BYTES_PER_TOKEN = 4
# From 4.7 on. The factor is the highest that was seen in real requests.
_CLAUDE_WITH_SMALL_TOKENS = r"claude-[a-z]+-(4[-.][7-9]|[5-9])\b"
_SMALL_TOKENS_PER_TOKEN = 1.65
# Anthropic adds a system prompt on the use of tools, and bills it.
_CLAUDE_TOOL_INSTRUCTIONS = 400
# Providers scale an image to about this, and send a PDF's page as an image beside its text.
_TOKENS_PER_PAGE = {"image": 1500, "pdf": 2000}
# Scripts with no spaces, and the most characters that one of their tokens holds on average.
_UNSPACED = {
    r"\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff": 2.5,  # Chinese and Japanese
    r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff": 5,  # Thai, Lao, Tibetan, Burmese and Khmer
}
_ASCII_WORD = r"[0-9]{1,3}|[A-Za-z]{1,16}"
_WORD = rf"\d{{1,3}}|[^\W\d_{''.join(_UNSPACED)}]{{1,16}}"


def likely_tokens(text: str) -> int:
    """Estimate the tokens of a text in any script."""
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)


def fewest_tokens(text: str) -> int:
    """Return a count that no common tokenizer goes below, in any script."""
    if text.isascii():  # The patterns for other scripts take milliseconds to compile.
        return max(len(text.split()), len(re.findall(_ASCII_WORD, text)))
    unspaced = sum(
        len(re.findall(f"[{script}]", text)) / most for script, most in _UNSPACED.items()
    )
    # Where vowels are combining marks, as in Hindi, the pattern would find several words in one.
    words = len(re.findall(_WORD, re.sub(r"[\u0300-\u036f\u0591-\u0dff]+", "a", text)))
    return max(len(text.split()), int(words + unspaced))


def file_tokens(files: Iterable[FilePart]) -> int:
    """Estimate the tokens of images and PDFs."""
    return sum(_TOKENS_PER_PAGE[part.kind] * (part.pages or 1) for part in files)


def request_tokens(request: ModelInvocationRequest, model: str = "") -> int:
    """Estimate the input tokens of a request, its tools and files included.

    Give `model` where the count becomes a price: Claude counts more than the others do.
    """
    tools = (json_text(tool.to_json()) for tool in request.tools or ())
    tokens = likely_tokens("".join([request.prompt_text, *tools]))
    if re.search(_CLAUDE_WITH_SMALL_TOKENS, model):
        tokens = round(tokens * _SMALL_TOKENS_PER_TOKEN)
    if request.tools and "claude" in model:
        tokens += _CLAUDE_TOOL_INSTRUCTIONS
    return tokens + file_tokens(request.files)
