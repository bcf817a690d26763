"""What a model's name tells, through whichever provider it is reached."""

import math
import re

from relaycli.models.wire.cache_marks import CacheMarks

Version = tuple[int, int]

_CLAUDE_NAME = r"claude-([a-z]+)-(\d+)(?:[-.](\d)\b)?"
_NEVER_FORCED_FROM = {"opus": (5, 5), "sonnet": (5, 5), "fable": (5, 1), "mythos": (5, 1)}
_GPT_NAME = r"gpt-(\d+)(?:\.(\d+))?"
_TAKES_BREAKPOINTS = (5, 6)


def claude_version(model: str) -> Version:
    """Return the version of a Claude from 4 on, and zeros for any other model."""
    named = re.search(_CLAUDE_NAME, model)
    return (int(named[2]), int(named[3] or 0)) if named else (0, 0)


def gpt_version(model: str) -> Version:
    """Return the version of a GPT, and zeros for any other model."""
    named = re.match(_GPT_NAME, model.lower())
    return (int(named[1]), int(named[2] or 0)) if named else (0, 0)


def takes_forced_tools(model: str, thinking: object) -> bool:
    """Whether a model can be made to call a tool, given Anthropic's `thinking` option."""
    named = re.search(_CLAUDE_NAME, model)
    if not named:
        return True
    thinks_first = isinstance(thinking, dict) and "budget_tokens" in thinking
    return not thinks_first and claude_version(model) < _NEVER_FORCED_FROM.get(
        named[1], (math.inf,)
    )


def cache_marks_of(model: str) -> CacheMarks | None:
    """Return the model's style of cache marks, or `None` if it takes none."""
    if "claude" in model.lower():
        return "cache_control"
    version = gpt_version(model.rpartition("/")[2])
    # Azure writes GPT-3.5 as gpt-35.
    return "breakpoint" if _TAKES_BREAKPOINTS <= version < (35, 0) else None
