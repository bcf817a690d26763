"""Everything that the profiles files say, laid over each other."""

from dataclasses import dataclass, field
from pathlib import Path

from relaycli.config.schema import McpServerSettings, Profile, RecipeSettings, ToolSettings


@dataclass(frozen=True, slots=True)
class Config:
    files: tuple[Path, ...] = ()
    default: str | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    recipes: dict[str, RecipeSettings] = field(default_factory=dict)
    tools: dict[str, ToolSettings] = field(default_factory=dict)
    mcp_servers: dict[str, McpServerSettings] = field(default_factory=dict)

    def under(self, top: "Config") -> "Config":
        """With `top` laid over it. An entry replaces its namesake whole."""
        return Config(
            files=(*self.files, *top.files),
            default=top.default or self.default,
            profiles=self.profiles | top.profiles,
            recipes=self.recipes | top.recipes,
            tools=self.tools | top.tools,
            mcp_servers=self.mcp_servers | top.mcp_servers,
        )
