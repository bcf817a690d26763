"""A target's context window, and the signs that a prompt was past it."""

import re
from contextlib import suppress

from relaycli.config.schema import ModelProfile
from relaycli.core.advice import Advice, advised
from relaycli.core.codes import PROMPT_TOO_LONG
from relaycli.core.errors import AllCandidatesFailedError, ModelInvocationError
from relaycli.engine.runner import Runner
from relaycli.engine.stack import backend_settings

# The embedded model and the CLI logins have only words for it.
_SAID_TOO_LONG = r"(?i)prompt (is )?too long|context window|ContextOverflow|this model's context of"
_NAMED = (
    r"(?i)(?:maximum (?:context length|number of tokens allowed)|context (?:size|length|window)"
    r"|context of|maximum of)(?: is| of)? \(?(\d[\d,]*)|> (\d[\d,]*) maximum"
)


def known_window(profile: ModelProfile) -> int | None:
    """Return the window that the profile states, or else a list of models. No server is asked."""
    from relaycli.models.backends.windows import listed_window

    return profile.context_window_tokens or listed_window(profile.provider, profile.model)


async def window_of(runner: Runner, target: str) -> int | None:
    """Return the least window among a target's candidates, as far as any can be found out."""
    from relaycli.models.backends.windows import served_window

    windows = []
    for profile in runner.candidates(target).values():
        with suppress(ModelInvocationError):  # As when there is no key.
            windows.append(
                known_window(profile)
                or await served_window(backend_settings(profile, runner.credentials))
            )
    return min(filter(None, windows), default=None)


def is_too_long(error: ModelInvocationError) -> bool:
    """Whether a call failed for the length of its prompt."""
    if isinstance(error, AllCandidatesFailedError):
        return any(map(is_too_long, error.causes.values()))
    is_said = not error.retryable and re.search(_SAID_TOO_LONG, error.message)
    return error.provider_code == PROMPT_TOO_LONG or bool(is_said)


def window_named_in(error: ModelInvocationError) -> int | None:
    """Return the window that the error of a long prompt states, if it does."""
    named = ("".join(groups).replace(",", "") for groups in re.findall(_NAMED, error.message))
    return min(filter(None, map(int, named)), default=None)


def advise_splitting(error: ModelInvocationError) -> None:
    """Add the cure to the error of a prompt that was too long."""
    if is_too_long(error):
        error.message = advised(error.message, "\n", Advice.SPLIT)
