"""Encrypting a secret that relay must be able to give back, such as one in a cached answer.

The key never leaves the user's data folder, so a sealed secret tells nothing to whoever gets the
file. Equal secrets are sealed alike, which keeps recordings comparable.
"""

import errno
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.plumbing.storage import data_folder, data_path
from relaycli.store.masks.rules import KEY, Found, replaced, without_overlaps
from relaycli.store.masks.secret_shapes import field_secrets, find_secrets

SEALED_START = "<key:"
SEALED = re.compile(rf"{SEALED_START}((?:[0-9a-f]{{2}}){{17,}}+)>")

_FOLDER, _FILE = "keys", "sealing-v1"
_KEY_BYTES = 64


def seal(secret: str) -> str:
    """Return the text that stands for a secret in a file."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    data = AESSIV(_own_key()).encrypt(secret.encode(errors="surrogatepass"), None)
    return f"{SEALED_START}{data.hex()}>"


def unseal(sealed: str) -> str | None:
    """Return the secret, or `None` if it was sealed with another key."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    data = bytes.fromhex(sealed[len(SEALED_START) : -1])
    try:
        return AESSIV(_key_path().read_bytes()).decrypt(data, None).decode(errors="surrogatepass")
    except (OSError, ValueError, InvalidTag):
        return None


def can_unseal(value: object) -> bool:
    """Whether this user can read every secret that is sealed in a JSON value."""
    return all(unseal(found[0]) is not None for found in SEALED.finditer(json_text(value)))


def with_secrets_sealed(value: Any, keys: Collection[str]) -> Any:
    """Seal the secrets in a JSON value. `with_secrets_unsealed` gives the same value back."""

    def sealed(text: str) -> str:
        # A text that only quotes a sealed secret must not come back as that secret.
        quoted = (Found(*found.span(), KEY) for found in SEALED.finditer(text))
        return replaced(text, without_overlaps([*find_secrets(text, keys), *quoted]), seal)

    whole = json_text(value)
    keys = [*keys, *field_secrets(whole)]
    escaped_keys = [json_text(key)[1:-1] for key in keys]
    if SEALED_START not in whole and not any(find_secrets(whole, escaped_keys)):
        return value
    return _with_strings(value, sealed)


def with_secrets_unsealed(value: Any) -> Any:
    """Put back the secrets in a JSON value. Those of another user stay sealed."""

    def unsealed(text: str) -> str:
        return SEALED.sub(lambda found: unseal(found[0]) or found[0], text)

    return _with_strings(value, unsealed)


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_with_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(name): _with_strings(item, change) for name, item in value.items()}
    return value


def _key_path() -> Path:
    return data_path(_FOLDER) / _FILE


def key_fault() -> str | None:
    """Return why no key can be kept, if so. What is sealed is then masked for good."""
    try:
        _kept_key()
    except OSError as error:
        return f"{_key_path()}: {error.strerror}"
    return None


def _own_key() -> bytes:
    try:
        return _kept_key()
    except OSError:
        # The rest of a paid reply is still worth storing.
        return secrets.token_bytes(_KEY_BYTES)


def _kept_key() -> bytes:
    """Read the key, or make it."""
    if not _key_path().exists():
        _keep(secrets.token_bytes(_KEY_BYTES))
    key = _key_path().read_bytes()
    if len(key) != _KEY_BYTES:
        raise OSError(errno.EINVAL, "The file is damaged")
    return key


def _keep(key: bytes) -> None:
    # A link appears whole, and does not replace the key of a process that was quicker.
    with tempfile.NamedTemporaryFile(dir=data_folder(_FOLDER)) as draft:
        draft.write(key)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, _key_path())
