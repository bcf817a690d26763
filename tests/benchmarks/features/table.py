"""Every feature, through each way to call it, on a small and a large input.

Each figure is from one whole process with an empty home folder. `SCALE=4` makes the large inputs
four times as large: if the CPU time for each further unit then rises, it grows faster than they do.
"""

import os
import tempfile
from contextlib import chdir

from tests.benchmarks.features.rows import ROWS
from tests.benchmarks.features.ways import write_profiles
from tests.benchmarks.measuring import measure

HEADER = """
| Feature | Through | Small / large | Wall, s | CPU, s | Memory, MB | CPU for each further, ms |
|---|---|---|---|---|---|---|"""


def features(url, words):
    """Print the rows that have one of these words in `FEATURE/WAY`."""
    url = url.replace("/v1", "/reading/v1")
    rows = [row for row in ROWS if any(word in f"{row.feature}/{row.way}" for word in words)]
    if not rows:
        raise SystemExit(f"No row has such a word. See {__package__}.rows")
    print(HEADER)
    for row in rows:
        few, many = row.sizes[0], round(row.sizes[1] * float(os.environ.get("SCALE", "1")))
        small, large = timed(row, few, url), timed(row, many, url)
        cells = [
            row.feature,
            row.way,
            f"{few:,} / {many:,} {row.unit}",
            f"{small.seconds:.2f} / {large.seconds:.2f}",
            f"{small.cpu:.2f} / {large.cpu:.2f}",
            f"{small.megabytes:.0f} / {large.megabytes:.0f}",
            f"{(large.cpu - small.cpu) / (many - few) * 1000:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def timed(row, size, url):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        variables = write_profiles(url)
        return measure(*row.prepare(size), exits=row.exits, **variables)
