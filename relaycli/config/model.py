"""The settings of all profiles files, merged."""

from dataclasses import dataclass, field
from pathlib import Path

from relaycli.config.schema import McpServerSettings, Profile, RecipeSettings, ToolSettings


@dataclass(frozen=True, slots=True)
class Config:
    """Profiles, recipes, tools and MCP servers by name, and the files that they came from."""

    files: tuple[Path, ...] = ()
    default: str | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    recipes: dict[str, RecipeSettings] = field(default_factory=dict)
    tools: dict[str, ToolSettings] = field(default_factory=dict)
    mcp_servers: dict[str, McpServerSettings] = field(default_factory=dict)

    def under(self, top: "Config") -> "Config":
        """Return these settings overridden by `top`. Entries of one name are not merged."""
        return Config(
            files=(*self.files, *top.files),
            default=top.default or self.default,
            profiles=self.profiles | top.profiles,
            recipes=self.recipes | top.recipes,
            tools=self.tools | top.tools,
            mcp_servers=self.mcp_servers | top.mcp_servers,
        )
