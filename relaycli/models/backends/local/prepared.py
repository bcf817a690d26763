"""Quantised copies of weights, which are made once and kept in the cache folder."""

import hashlib
import json
import shutil
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from relaycli.core.plumbing.storage import cache_path
from relaycli.core.system.files import lock
from relaycli.models.backends.local.model_files import read_config

QUANTIZATIONS = ("none", "Q8_0", "Q6K", "Q5K", "Q4K")

# Smaller models read a prompt faster as they are, and need little memory either way.
_TINY_BYTES = 1_000_000_000


def usual_quantization(weights: Path) -> str:
    """Return 8 bits, unless the model is tiny or is quantised already."""
    if weights.is_file() or "quantization_config" in read_config(weights):
        return "none"
    size = sum(file.stat().st_size for file in weights.glob("*.safetensors"))
    return "Q8_0" if size > _TINY_BYTES else "none"


class PreparedWeights:
    """The copy of one folder of weights at one quantisation."""

    def __init__(self, source: Path, quantization: str) -> None:
        stats = {file.name: file.stat() for file in sorted(source.iterdir()) if file.is_file()}
        files = [[name, stat.st_size, str(stat.st_mtime_ns)] for name, stat in stats.items()]
        self._home = cache_path("weights") / f"{_digest(str(source.resolve()))}-{quantization}"
        self.folder = self._home / _digest([version("mistralrs"), files])

    @property
    def files(self) -> list[str]:
        """The files of the weights, which are none until all have been written."""
        return sorted(map(str, self.folder.glob("*.uqff")))

    def make(self, write: Callable[[Path], object]) -> None:
        """Have `write` fill a folder, unless another process has done so meanwhile."""
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._home / "lock").open("w") as file:
            lock(file.fileno())
            if self.files:
                return
            # What is there is of older weights, or was left by a process that was killed.
            for stale in filter(Path.is_dir, self._home.iterdir()):
                shutil.rmtree(stale)
            draft = self._home / "draft"
            draft.mkdir()
            try:
                write(draft)
                draft.rename(self.folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)


def _digest(facts: object) -> str:
    text = json.dumps(facts, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[-16:]
