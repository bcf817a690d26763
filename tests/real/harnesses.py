"""Pointing the real harness CLIs at a loopback server."""

import json
import shlex

import tests.support.responses  # noqa: F401
from tests.support.command import ROOT

BIN = ROOT / ".real" / "node_modules" / ".bin"
HARNESSES = ("claude-code", "codex", "opencode")
KEY = "harness-test-key-0123"
CODEX_QUIET = (
    *("-c", "analytics.enabled=false", "-c", "check_for_update_on_startup=false"),
    *("-c", "features.plugins=false"),
)


def wire_harness(name, upstream_origin, tmp_path):
    """The profile settings that make the real CLI `name` talk to `upstream_origin` alone."""
    wire = {"claude-code": _claude_code, "codex": _codex, "opencode": _opencode}[name]
    model, executable, environment = wire(upstream_origin, tmp_path)
    # Whatever else a CLI wants from the network goes to the same server, which refuses it.
    fence = {
        "HTTP_PROXY": upstream_origin,
        "HTTPS_PROXY": upstream_origin,
        "NO_PROXY": "127.0.0.1,localhost",
        "npm_config_registry": f"{upstream_origin}/npm/",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return {
        "provider": name,
        "model": model,
        "executable": str(executable),
        "environment": fence | environment,
    }


def _installed(program):
    assert (BIN / program).exists(), f"{program} is missing: `make test-real` installs it"
    return BIN / program


def _claude_code(origin, _):
    environment = {
        "ANTHROPIC_BASE_URL": origin,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
    }
    return "sonnet", _installed("claude"), environment


def _codex(origin, folder):
    # Isolated, it reads no config.toml, so a wrapper adds the settings to its command line.
    settings = [
        f'openai_base_url="{origin}/v1"',
        f'chatgpt_base_url="{origin}/backend-api/"',
        "features.api_key_model_discovery=false",
        "features.enable_request_compression=false",
    ]
    flags = shlex.join([*CODEX_QUIET, *(word for each in settings for word in ("-c", each))])
    wrapper = folder / f"codex-{origin.rpartition(':')[2]}"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(str(_installed("codex")))} "$@" {flags}\n')
    wrapper.chmod(0o755)
    return "gpt-6.2-sol", wrapper, {"CODEX_API_KEY": KEY}


def _opencode(origin, _):
    config = {"share": "disabled", "provider": {"zai": {"options": {"baseURL": f"{origin}/v1"}}}}
    environment = {
        "ZHIPU_API_KEY": KEY,
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    }
    return "zai/glm-5", _installed("opencode"), environment
