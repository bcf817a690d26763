"""Shell completion scripts, generated from the commands."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from relaycli.cli.dispatch import load_command
from relaycli.cli.help_layout import SUMMARIES

_HEADER = "# Made by `relay completion {}`. Do not edit.\n"
_FILES = "files"
_KIND_OF_METAVAR = {
    "TARGET": "targets",
    "RECIPE": "recipes",
    "SESSION": "sessions",
    "SHELL": "shells",
    **dict.fromkeys(("FILE", "SCHEMA", "ROWS", "CASSETTE", "OLD"), _FILES),
}
_KIND_OF_OPTION = {"--tool": "tools", "--session": "sessions"}


class CompletedOption(NamedTuple):
    """An option of a command."""

    names: list[str]
    help: str
    kind: str | None
    """What its value is; empty for free text, and `None` if it takes none."""


class Leaf(NamedTuple):
    """A command that runs, as opposed to a group of subcommands."""

    path: str
    flags: list[CompletedOption]
    argument_kind: str


def _kind(parameter: Any) -> str:
    metavar = (parameter.metavar or "").rstrip(".…")
    return _KIND_OF_OPTION.get(parameter.opts[0]) or _KIND_OF_METAVAR.get(metavar, "")


def _leaf(path: str, command: Any) -> Leaf:
    options = [p for p in command.params if p.param_type_name == "option"]
    flags = [
        CompletedOption([*p.opts, *p.secondary_opts], p.help or "", None if p.is_flag else _kind(p))
        for p in options
    ]
    first = next((p for p in command.params if p not in options), None)
    return Leaf(
        path,
        [*flags, CompletedOption(["--help"], "Show the help.", None)],
        _kind(first) if first else "",
    )


def _tree() -> tuple[dict[str, dict[str, str]], list[Leaf]]:
    """Return each group's subcommands with their summaries, and the commands that run."""
    groups, leaves = {"": dict(SUMMARIES)}, []
    for name in SUMMARIES:
        command = load_command(name)
        if members := getattr(command, "commands", None):
            groups[name] = {word: member.help.split("\n")[0] for word, member in members.items()}
            leaves += [_leaf(f"{name} {word}", member) for word, member in members.items()]
        else:
            leaves.append(_leaf(name, command))
    return groups, leaves


def _case_arms(groups: dict[str, dict[str, str]], leaves: list[Leaf]) -> Iterator[str]:
    """Yield `case` arms that set `choices`, `flags` and `kind` from `$command` and `$previous`."""
    for path, members in groups.items():
        yield f'    "{path}") choices="{" ".join(members)}" flags="--help" ;;'
    for leaf in leaves:
        names = " ".join(name for flag in leaf.flags for name in flag.names)
        yield f'    "{leaf.path}")\n      flags="{names}"\n      case $previous in'
        for kind in dict.fromkeys(flag.kind for flag in leaf.flags if flag.kind is not None):
            takers = "|".join(n for flag in leaf.flags if flag.kind == kind for n in flag.names)
            yield f'        {takers}) kind="{kind}" ;;'
        yield f'        *) kind="{leaf.argument_kind}" ;;\n      esac ;;'


def _chooser() -> str:
    """Return the function that bash and zsh share. Its last argument is the word to complete."""
    groups, leaves = _tree()
    parent = "|".join(filter(None, groups))
    arms = "\n".join(_case_arms(groups, leaves))
    return f"""
_relay_choose() {{
  local word previous="" current="" command="" flags="" profiles="" count=0
  for word in "$@"; do
    previous=$current current=$word count=$((count + 1))
    [ "$previous" = --profiles ] && profiles=$word
    [ $count -eq 1 ] && [ $# -gt 1 ] && command=$word
    [ $count -eq 2 ] && [ $# -gt 2 ] && case $command in {parent}) command="$command $word" ;; esac
  done
  case $command in
{arms}
  esac
  case $current in -*) choices=$flags kind="" ;; esac
  case $kind in
    targets|recipes|tools|sessions|shells)
      choices=$(command relay --names "$kind" "$profiles" 2>/dev/null) ;;
  esac
}}
"""


def bash() -> str:
    """Return the script for bash."""
    return f"""{_HEADER.format("bash")}{_chooser()}
_relay() {{
  local choices="" kind="" typed current
  # Not COMP_WORDS, which splits PROVIDER:MODEL in three.
  read -ra typed <<<"${{COMP_LINE:0:COMP_POINT}}"
  [[ ${{COMP_LINE:COMP_POINT-1:1}} == " " ]] && typed+=("")
  current=${{typed[${{#typed[@]}} - 1]}}
  _relay_choose "${{typed[@]:1}}"
  COMPREPLY=()
  [[ $current == *:* ]] || COMPREPLY=($(compgen -W "$choices" -- "$current"))
  if [[ ${{COMPREPLY[0]}} == *: ]]; then compopt -o nospace 2>/dev/null; fi
  return 0
}}
complete -o default -F _relay relay
"""


def zsh() -> str:
    """Return the script for zsh."""
    return f"""#compdef relay
{_HEADER.format("zsh")}{_chooser()}
_relay() {{
  local choices="" kind=""
  _relay_choose "${{(@)words[2,CURRENT]}}"
  local -a all=(${{=choices}})
  compadd -- ${{all:#*:}}
  compadd -S "" -- ${{(M)all:#*:}}
  (( compstate[nmatches] )) || _files
}}

if [[ $funcstack[1] == _relay ]]; then _relay "$@"; else compdef _relay relay; fi
"""


_FISH_FUNCTIONS = """
function __relay_at
    set -l words (commandline -opc)[2..] ""
    contains -- $words[1] {groups}; and set words[1] (string trim -- "$words[1] $words[2]")
    test "$words[1]" = "$argv[1]"
end

function __relay_names
    set -l words (commandline -opc)
    set -l at (contains -i -- --profiles $words); and set -a argv $words[(math $at + 1)]
    command relay --names $argv 2>/dev/null
end

complete -c relay -f
"""


def _fish_values(kind: str) -> str:
    return {"": "", _FILES: " -F"}.get(kind, f" -a '(__relay_names {kind})'")


def fish() -> str:
    """Return the script for fish."""
    groups, leaves = _tree()
    lines = [_HEADER.format("fish") + _FISH_FUNCTIONS.format(groups=" ".join(filter(None, groups)))]
    for path, members in groups.items():
        at = f"""complete -c relay -n '__relay_at "{path}"'"""
        lines += [f"{at} -a {word} -d {shlex.quote(text)}" for word, text in members.items()]
    for leaf in leaves:
        at = f"""complete -c relay -n '__relay_at "{leaf.path}"'"""
        if leaf.argument_kind:
            lines.append(at + _fish_values(leaf.argument_kind))
        for names, text, kind in leaf.flags:
            spelled = " ".join(f"-{'l' if n[1] == '-' else 's'} {n.lstrip('-')}" for n in names)
            values = (
                "" if kind is None else f" {'-r' if kind == _FILES else '-x'}{_fish_values(kind)}"
            )
            lines.append(f"{at} {spelled}{values} -d {shlex.quote(text)}")
    return "\n".join(lines) + "\n"
