"""Finding the JSON value in a model's text."""

import re
from typing import Any

from relaycli.core.plumbing.jsontext import parse_json

_FENCE = "```"
_FENCED = re.compile(r"```[\w-]*+(.*)```", re.DOTALL)


def parse_json_answer(text: str, *, lenient: bool = True) -> Any:
    """The JSON value that an answer holds, bare or in one code fence.

    Raises `ValueError` if there is none. `lenient` is as for `parse_json`.
    """
    answer = text.strip()
    fenced = _FENCED.fullmatch(answer)
    return parse_json(fenced[1] if fenced else answer, lenient=lenient)


def parse_fence_in_prose(answer: str) -> Any:
    """The JSON value of the one code fence in a reply. Raises `ValueError` for none or several."""
    start, end = answer.find(_FENCE), answer.rfind(_FENCE) + len(_FENCE)
    if start < 0 or not (fenced := _FENCED.fullmatch(answer, start, end)):
        raise ValueError("there is no code fence")
    return parse_json(fenced[1], lenient=True)
