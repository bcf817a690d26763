"""Real models and servers, set up once for all the tests that need them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from relaycli.models.backends.registry import DEMO_TARGET
from tests.support.command import ROOT, free_port, wait_until

# Taken before any test clears it: a download needs the user's cache, proxy and certificates.
USER_ENVIRONMENT = dict(os.environ)

FIND_MODEL = """
import sys, pathlib
from relaycli.models.backends.local.model_files import find_model
print(find_model(sys.argv[1], pathlib.Path(), lambda done, total: None))
"""


@dataclass(frozen=True)
class Ollama:
    origin: str
    model: str
    home: Path

    @property
    def weights(self):
        """The model as a GGUF file."""
        return max(self.home.glob(".ollama/models/blobs/*"), key=lambda file: file.stat().st_size)

    @property
    def url(self):
        return f"{self.origin}/v1"


def output_of(*command, env):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="session")
def demo_model():
    """The demo model's folder in the user's Hugging Face cache, downloaded if need be."""
    name = DEMO_TARGET.removeprefix("local:")
    return Path(output_of(sys.executable, "-c", FIND_MODEL, name, env=USER_ENVIRONMENT))


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    """SmolVLM, set to look at an image once and not in tiles, which is ten times faster."""
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    cached = Path(output_of(sys.executable, "-c", FIND_MODEL, name, env=USER_ENVIRONMENT))
    folder = tmp_path_factory.mktemp("vision")
    for file in cached.iterdir():
        (folder / file.name).symlink_to(file)
    settings = folder / "preprocessor_config.json"
    changes = {"do_image_splitting": False, "size": {"longest_edge": 512}}
    changed = json.loads(settings.read_text()) | changes
    settings.unlink()
    settings.write_text(json.dumps(changed))
    return folder


@pytest.fixture(scope="session")
def ollama(demo_model, tmp_path_factory):
    """An Ollama server of our own, which holds the demo model."""
    path = USER_ENVIRONMENT["PATH"]
    program = shutil.which("ollama", path=f"{ROOT / '.real/ollama/bin'}{os.pathsep}{path}")
    assert program, "Ollama is not installed; `make test-real` installs it"
    home, port = tmp_path_factory.mktemp("ollama"), free_port()
    served = Ollama(f"http://127.0.0.1:{port}", "smollm2-demo", home)
    env = {"PATH": path, "HOME": str(home), "OLLAMA_HOST": served.origin, "OLLAMA_NO_CLOUD": "1"}
    # Ollama follows no link out of a model's folder, and the cache is made of such links.
    shutil.copytree(demo_model, home / "weights")
    # top_k makes answers repeatable: its /v1 routes override a model's temperature.
    # Its threads spin while they wait, so on a busy machine one is faster than several.
    settings = "PARAMETER top_k 1\nPARAMETER num_thread 1\n"
    (home / "Modelfile").write_text(f"FROM {home / 'weights'}\n{settings}")

    def listening():
        assert server.poll() is None, (home / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [program, "serve"], env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        wait_until(listening)
        output_of(program, "create", served.model, "-f", home / "Modelfile", env=env)
        yield served
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # Its model runner too.
        server.wait()
        shutil.rmtree(home)
