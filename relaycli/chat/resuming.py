"""Applying a command's options to a chat that starts or goes on."""

from dataclasses import replace
from pathlib import Path

from relaycli.chat.saved import ChatState, servers_digest
from relaycli.config.generation import given_generation
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.project.keywords import RunOptions
from relaycli.project.project import Project
from relaycli.project.sources import with_mcp_servers


def resume_state(
    project: Project, state: ChatState, given: RunOptions, *, is_replay: bool, dry_run: bool
) -> ChatState:
    """Return the state with the options applied, and add its MCP files' servers to the project.

    Raises `UsageError` if the chat's server has changed and no model is given.
    """
    model, system = given.get("model"), given.get("system")
    is_live = not (is_replay or dry_run)
    target = project.choose_target(model, state.target, is_live=is_live, is_casual=True)
    route = servers_digest(target, project.config)
    is_same_target = (target, route) == (state.target, state.route)
    if state.target and not (is_same_target or model):
        moved = f"'{target}' now leads to another server than it did when this chat was saved."
        raise UsageError(
            advised(moved, " To go on all the same, ", Advice.NAME_MODEL, f" {target}.")
        )
    if not is_same_target:
        state = replace(state, base_url=None, api_key_env=None, options={}, learned_window=None)

    new_files = [str(Path(file).absolute()) for file in given.get("mcp") or ()]
    mcp_files = new_files or state.mcp_files
    project.config, servers = with_mcp_servers(project.config, mcp_files, is_replay=is_replay)
    tools = [str(name) for name in given.get("tools") or ()]
    if new_files:
        tools += servers
    return replace(
        state,
        target=target,
        route=route,
        base_url=given.get("base_url") or state.base_url,
        api_key_env=given.get("api_key_env") or state.api_key_env,
        system=state.system if system is None else system,
        tools=tools or state.tools,
        mcp_files=mcp_files,
        temperature=given_generation(given).get("temperature", state.temperature),
        options={**state.options, **(given.get("options") or {})},
    )
