"""The settings of all profiles files, merged."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from relaycli.config.recipes import RecipeSettings
from relaycli.config.schema import McpServerSettings, Profile, ToolSettings

if TYPE_CHECKING:
    from relaycli.config.recording import RecorderSettings

_NONE: Mapping[Any, Any] = MappingProxyType({})


class Config(NamedTuple):
    """Profiles, recipes, tools and MCP servers by name, and the files that they came from."""

    files: tuple[Path, ...] = ()
    default: str | None = None
    profiles: Mapping[str, Profile] = _NONE
    recipes: Mapping[str, RecipeSettings] = _NONE
    tools: Mapping[str, ToolSettings] = _NONE
    mcp_servers: Mapping[str, McpServerSettings] = _NONE
    masks: tuple[str, ...] = ()
    history: Mapping[Path, str] = _NONE
    """The `history` setting of each file that has one."""
    record_hosts: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @property
    def recorder(self) -> "RecorderSettings":
        """The settings for recording other programs."""
        from relaycli.config.recording import RecorderSettings

        return RecorderSettings(self.masks).adding(
            record_hosts=self.record_hosts, allow_hosts=self.allow_hosts, ignore=self.ignore
        )

    def overridden_by(self, top: "Config") -> "Config":
        """Return these settings overridden by `top`. Entries of one name are not merged."""
        return Config(
            files=(*self.files, *top.files),
            default=top.default or self.default,
            profiles={**self.profiles, **top.profiles},
            recipes={**self.recipes, **top.recipes},
            tools={**self.tools, **top.tools},
            mcp_servers={**self.mcp_servers, **top.mcp_servers},
            masks=(*self.masks, *top.masks),
            history={**self.history, **top.history},
            record_hosts=(*self.record_hosts, *top.record_hosts),
            allow_hosts=(*self.allow_hosts, *top.allow_hosts),
            ignore=(*self.ignore, *top.ignore),
        )
