"""Keeping keys out of files and messages."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

from relaycli.core.errors import ModelInvocationError

_MASK = "[redacted]"
# Anything shorter is a placeholder such as "ollama", and masking it would garble ordinary text.
MIN_KEY_LENGTH = 8
EVERYDAY_PASSWORDS = frozenset({
    "lm-studio", "lmstudio", "not-needed", "placeholder", "anything", "password", "pass", "passwd",
    "secret", "changeme", "mypassword", "your_password", "yourpassword", "postgres", "guest",
})  # fmt: skip
"""These stand in examples and in ordinary text, and keep nothing secret."""
_SECRET_SUFFIXES = ("_KEY", "_TOKEN", "_SECRET", "_PASSWORD")
_LOGIN_WORDS = "(?i)KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|AUTH"
_SECRET_HEADER_SUFFIXES = ("authorization", "-key", "apikey", "token", "secret", "cookie")


def secrets_among(variables: Mapping[str, str | None]) -> list[str | None]:
    """The values of the variables that are named like keys."""
    return [v for name, v in variables.items() if f"_{name.upper()}".endswith(_SECRET_SUFFIXES)]


@cache
def environment_keys() -> tuple[str, ...]:
    """The keys in the variables with which this process started."""
    return tuple(real_keys(secrets_among(os.environ)))


def inherited_secrets() -> list[str]:
    """The values of all variables that may hold a login, which a CLI or a library may find."""
    return [value for name, value in os.environ.items() if re.search(_LOGIN_WORDS, name)]


def header_secrets(headers: Mapping[str, str], secret_names: Collection[str] = ()) -> list[str]:
    """The values of the headers that are in `secret_names`, or that are named like keys."""
    values = [
        value
        for name, value in headers.items()
        if name in secret_names or name.lower().endswith(_SECRET_HEADER_SUFFIXES)
    ]
    # A server may echo a token without its "Bearer".
    return [*values, *(value.rpartition(" ")[2] for value in values)]


def require_sendable(key: str | None) -> None:
    """Refuse a key that no header can carry. An HTTP library would too, but would quote the key."""
    if key and not (key.isascii() and key.isprintable()):
        raise ModelInvocationError(
            "AUTHENTICATION_FAILED", "The API key contains characters that no key has"
        )


def real_keys(keys: Iterable[str | None]) -> list[str]:
    """The values that may be real keys, in order and each once."""
    stripped = dict.fromkeys(key.strip() for key in keys if key)
    return [k for k in stripped if len(k) >= MIN_KEY_LENGTH and k not in EVERYDAY_PASSWORDS]


class Redactor:
    """Masks known keys in text and JSON. It is false if it knows none."""

    def __init__(self, keys: Iterable[str | None]) -> None:
        self.keys = sorted(real_keys(keys), key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self.keys)

    def text(self, text: str) -> str:
        for key in self.keys:
            text = text.replace(key, _MASK)
        return text

    def json(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.json(item) for item in value]
        if isinstance(value, dict):
            return {self.text(name): self.json(item) for name, item in value.items()}
        return value

    def unfinished(self, text: str) -> int:
        """How many characters at the end of `text` may be the start of a key."""
        longest = 0
        for key in self.keys:
            # This runs for each piece of a stream, so only places with a key's first letter count.
            end = text[1 - len(key) :]
            while (at := end.find(key[0])) >= 0 and not key.startswith(end[at:]):
                end = end[at + 1 :]
            longest = max(longest, len(end) - at if at >= 0 else 0)
        return longest
