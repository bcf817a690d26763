"""The manual's set-up commands in a fresh venv, and its tutorial on the real model."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import constants

from tests.real.conftest import USER_ENVIRONMENT
from tests.support.command import ROOT
from tests.support.manual import Reader, blocks_of, with_this_relay

MODELS = constants.HF_HUB_CACHE


def downloading():
    """The test's own empty home, with the user's means to download packages and models."""
    kept = ("PIP_", "HF_ENDPOINT", "SSL_", "REQUESTS_CA_", "HTTPS_PROXY", "https_proxy")
    means = {name: value for name, value in USER_ENVIRONMENT.items() if name.startswith(kept)}
    return (
        os.environ
        | means
        | {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": MODELS, "RELAY_HISTORY": "text"}
    )


def test_the_tutorial_shows_what_its_model_answers():
    with Reader(with_this_relay(downloading())) as reader:
        reader.follow(ROOT / "docs/tutorial.md")


def test_installing_relay_and_a_back_end_of_your_own():
    listed = subprocess.run(["git", "ls-files"], cwd=ROOT, capture_output=True, text=True)
    for name in listed.stdout.splitlines():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, name)
    variables = downloading()
    variables["PATH"] = f"{sys.base_prefix}/bin{os.pathsep}{variables['PATH']}"
    with Reader(variables) as reader:
        reader.follow(ROOT / "docs/guides/install.md", languages=["shell"])
        # The README's other set-up commands are those that run these tests.
        for block in blocks_of(ROOT / "README.md"):
            for line in block.text.splitlines():
                if block.language == "shell" and line.startswith("relay "):
                    assert "Paris" in reader.run(line)
        reader.run("mkdir shout; cd shout")
        reader.follow(ROOT / "docs/guides/extending.md", languages=["shell"])
