"""The settings of the recorder: which hosts it records, and what it leaves out of matching."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.urls import plain_host

_HOST = re.compile(r"(?P<name>(?:\*\.)?[\w.-]+|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?")


class HostPattern(NamedTuple):
    """A name or an address, which may start with `*.`, on one port or on any."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        """Read `HOST` or `HOST:PORT`. Raises `UsageError`."""
        bare = re.sub(r"^https?://|/$", "", text.strip().lower())
        found = _HOST.fullmatch(bare) or _HOST.fullmatch(f"[{bare}]")
        if not found:
            raise UsageError(
                f"'{text}' is no host. Write it as example.com, *.example.com or localhost:8080."
            )
        return cls(plain_host(found["name"]), int(found["port"]) if found["port"] else None)

    def matches(self, host: str, port: int) -> bool:
        """Whether it covers a host, which is in its plain form."""
        is_named = host.endswith(self.name[1:]) if self.name.startswith("*.") else host == self.name
        return is_named and self.port in (None, port)


def checked_field(path: str) -> str:
    """Return a path to ignore, or raise `UsageError`."""
    if not re.fullmatch(r"[^.\s\[\],]+(\.[^.\s\[\],]+)*", path):
        raise UsageError(f"'{path}' is no field. Write it as tools.*.description, or tool-results.")
    return path


class RecorderSettings(NamedTuple):
    """The recorder's settings, from a profiles file, the command line or pytest."""

    masks: tuple[str, ...] = ()
    record_hosts: tuple[HostPattern, ...] = ()
    allow_hosts: tuple[HostPattern, ...] = ()
    ignore: tuple[str, ...] = ()
    offline: bool = False
    strict: bool = False

    def adding(
        self,
        *,
        masks: Iterable[str] = (),
        record_hosts: Iterable[str] = (),
        allow_hosts: Iterable[str] = (),
        ignore: Iterable[str] = (),
        offline: bool = False,
        strict: bool = False,
    ) -> "RecorderSettings":
        """Return these settings with more, as a user typed them. Raises `UsageError`."""
        return RecorderSettings(
            (*self.masks, *masks),
            (*self.record_hosts, *map(HostPattern.parse, record_hosts)),
            (*self.allow_hosts, *map(HostPattern.parse, allow_hosts)),
            (*self.ignore, *map(checked_field, ignore)),
            self.offline or offline,
            self.strict or strict,
        )
