"""What a reply holds besides text, reasoning and calls: its sources, and all that is left over."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import Citation, ModelInvocationResult
from relaycli.models.wire.members import member

_MEDIA = (
    r"(?i)image|audio|video|inline_?data|file_?data"
    r"|^(output_)?(file|document|attachment)s?$|container_file|file_path"
)
# The steps that led to a reply's sources add nothing to them.
_SEARCH_STEP = r"(?i)web_search|web_fetch|x_search|google_search"
_MAX_NAMES, _MAX_NAME_LENGTH = 8, 60


class Extras:
    """Collects a reply's sources, and names whatever its reader had no use for."""

    def __init__(self) -> None:
        self._titles: dict[str, str | None] = {}
        self._dropped: dict[str, None] = {}

    @property
    def dropped(self) -> list[str]:
        return list(self._dropped)

    def add_sources(self, name: str, sources: object) -> None:
        """Take the pages that a member names, at any depth. An entry that names none is dropped."""
        for entry in sources if isinstance(sources, list) else [sources]:
            pages = list(_pages(entry))
            for url, title in pages:
                self._titles[url] = self._titles.get(url) or title
            if not pages and has_text(entry):
                kind = entry.get("type") if isinstance(entry, dict) else None
                if kind != "file":  # OpenRouter echoes the files of the request.
                    self.drop(kind or name)

    def drop(self, name: object) -> None:
        """Note something that relay cannot give, under the provider's name for it."""
        self._dropped[str(name or "a part with no type")[:_MAX_NAME_LENGTH]] = None

    def drop_unread(self, holder: JsonObject, read: Collection[str]) -> None:
        """Drop each member that holds text and was not `read`."""
        for name, value in holder.items():
            if name not in read and has_text(value):
                self.drop(name)

    def added_to(self, result: ModelInvocationResult) -> ModelInvocationResult:
        """Return the result with its citations, and a warning for what was dropped."""
        if self._titles:
            citations = [Citation(url=url, title=title) for url, title in self._titles.items()]
            result = result.replace(citations=citations)
        names = [n for n in self._dropped if not (self._titles and re.search(_SEARCH_STEP, n))]
        if any(re.search(_MEDIA, name) for name in names):
            result = result.replace(has_dropped_media=True)
        if not names:
            return result
        listed = ", ".join(names[:_MAX_NAMES])
        return result.with_warnings(f"OUTPUT_DROPPED: relay cannot give the reply's {listed}")


def gemini_sources(metadata: JsonObject) -> list[object]:
    """Return the entries of Gemini's metadata that are sources. The rest is about the search."""
    names = ("groundingChunks", "urlMetadata", "citationSources", "citations")
    return [entry for name in names for entry in member(metadata, name, list)]


def has_text(value: object) -> bool:
    """Whether any string in a value is not empty. Some servers send every member, all blank."""
    if isinstance(value, dict):
        return any(map(has_text, value.values()))
    if isinstance(value, list):
        return any(map(has_text, value))
    return isinstance(value, str) and bool(value)


def _pages(value: Any) -> Iterator[tuple[str, str | None]]:
    if _is_url(value):
        yield value, None
    elif isinstance(value, dict):
        if url := next(filter(_is_url, map(value.get, ("url", "uri", "retrievedUrl"))), None):
            title = value.get("title")
            yield url, title if isinstance(title, str) and title else None
        else:
            yield from _pages([each for each in value.values() if not isinstance(each, str)])
    elif isinstance(value, list):
        for each in value:
            yield from _pages(each)


def _is_url(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("https://", "http://"))
