"""Who answers for a profile: the key of its answers, in a cassette and in the cache alike."""

import os
from pathlib import Path

from relaycli.config.schema import ModelProfile
from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.urls import url_for_display
from relaycli.core.redaction import header_secrets, secrets_among
from relaycli.engine.credentials import Credentials
from relaycli.engine.stack import fingerprint
from relaycli.store.records import Source


def source_of(profile: ModelProfile, credentials: Credentials | None) -> Source:
    """Return who answers for a profile. With no `credentials`, the server is left open."""
    server = _server_digest(profile, credentials) if credentials else None
    return Source(fingerprint(profile), _routing_digest(profile), server)


def _server_digest(profile: ModelProfile, credentials: Credentials) -> str:
    """Return a digest of the server or the weights. It is empty if the fingerprint has those."""
    provider = profile.provider_record
    if provider.needs_base_url:
        return ""
    if url := credentials.base_url(profile):
        facts: object = url_for_display(url).rstrip("/").lower()
    elif provider.is_embedded:
        facts = _weights(profile.folder / os.path.expanduser(profile.model))  # noqa: PTH111
    elif profile.provider == "litellm":
        vendor = profile.model.partition("/")[0] if "/" in profile.model else "openai"
        prefix = vendor.partition("_")[0].upper()
        names = (f"{prefix}_API_BASE", f"{prefix}_BASE_URL")
        facts = list(filter(None, map(os.environ.get, names)))
    else:
        secrets = secrets_among(profile.environment)
        settings = [[name, v] for name, v in profile.environment.items() if v not in secrets]
        facts = list(filter(None, [profile.executable, sorted(settings)]))
    return invocation_digest(facts)[-8:] if facts else ""


def _weights(path: Path) -> list[list[object]]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stats = ((file.name, file.stat()) for file in files if file.is_file())
    return [[name, stat.st_size, str(stat.st_mtime_ns)] for name, stat in stats]


def _routing_digest(profile: ModelProfile) -> str:
    """Return a digest of the headers and kinds of file that can change who answers, or to what.

    It is empty if there are none. A key is left out, so that a new one costs nothing.
    """
    headers = {
        name.lower(): value if isinstance(value, str) else value.env
        for name, value in profile.headers.items()
        if not header_secrets({name: "value"})
    }
    if not headers and profile.accepts is None:
        return ""
    return invocation_digest([headers, sorted(profile.accepts or ())])[-8:]
