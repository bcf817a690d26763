"""Hooks that lead Python's and Node's HTTP clients to the proxy, though they ignore its variables.

This folder goes on a command's PYTHONPATH, so it holds nothing else that could be imported.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

PYTHON_HOOK = Path(__file__).with_name("sitecustomize.py")
NODE_HOOK = Path(__file__).with_name("hook.cjs")


def hook_variables(
    login: bytes, ports: Sequence[int], environment: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that load the hooks. The proxy's is the last of relay's `ports`."""
    python_path = [str(PYTHON_HOOK.parent), environment.get("PYTHONPATH")]
    node_hook = json.dumps(str(NODE_HOOK), ensure_ascii=False)
    node_options = [f"--require {node_hook}", environment.get("NODE_OPTIONS")]
    return {
        "RELAY_HOOK": ",".join([login.decode(), *map(str, ports)]),
        "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
        "NODE_OPTIONS": " ".join(filter(None, node_options)),
    }
