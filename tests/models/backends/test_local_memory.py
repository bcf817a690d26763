"""What the process of a local model holds in memory."""

import subprocess
import sys

import pytest

# PyDLL keeps the interpreter's lock during a call, as the engine does.
LOADER = r"""
import ctypes, mmap, os, pathlib, re
from relaycli.models.backends.local.memory import releasing_memory

def use_weights():
    assert weights[:] == b"w" * 65536

def show_kilobytes():
    print(re.search(r"(?s)/weights\n.*?Rss: +(\d+)", open("/proc/self/smaps").read())[1])

weights = mmap.mmap(os.open("weights", os.O_RDONLY), 0, access=mmap.ACCESS_READ)
with releasing_memory("folder"):
    use_weights()
    show_kilobytes()
    template = os.open("folder/template", os.O_RDONLY)
    ctypes.PyDLL(None).read(template, ctypes.create_string_buffer(1), 1)
    show_kilobytes()
    use_weights()
show_kilobytes()

try:
    with releasing_memory("folder"):
        raise ValueError
except ValueError:
    print(pathlib.Path("folder/template").read_text())
"""


def output_of(program, folder):
    return subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True).split()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux releases them.")
def test_mapped_weights_are_released_when_the_template_is_read_and_at_the_end(tmp_path):
    (tmp_path / "weights").write_bytes(b"w" * 65536)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/template").write_text("survived")
    assert output_of(LOADER, tmp_path) == ["64", "0", "0", "survived"]


def test_the_worker_finds_a_cached_model_without_heavy_libraries(tmp_path, monkeypatch):
    home = tmp_path / "models--owner--name"
    for file in ("refs/main", "snapshots/abc/model.gguf"):
        (home / file).parent.mkdir(parents=True)
        (home / file).write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    program = """
import pathlib, sys
from relaycli.models.backends.local.worker import find_model
print(find_model("owner/name/model.gguf", pathlib.Path(), print).parent.name, *sys.modules)
"""
    revision, *modules = output_of(program, tmp_path)
    assert revision == "abc"
    assert not {"pydantic", "httpx2"} & {*modules}
