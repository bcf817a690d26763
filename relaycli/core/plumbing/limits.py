"""Sizes past which input is refused, and times past which nothing is waited for."""

MIB = 1024 * 1024

MAX_CONFIG_BYTES = 4 * MIB
MAX_INPUT_BYTES = 32 * MIB
MAX_REPLY_BYTES = 64 * MIB
MAX_PROCESS_OUTPUT_BYTES = 8 * MIB
# For a workbook, a document, or a row group of a Parquet file.
MAX_EXPANDED_BYTES = 1024 * MIB
MAX_IMAGE_PIXELS = 100_000_000
# For opening one image or document.
MAX_DOCUMENT_MEMORY_BYTES = 2048 * MIB
MAX_DOCUMENT_SECONDS = 60
MAX_NESTING = 200
# For one template or one match of a pattern.
MAX_EVALUATION_SECONDS = 5
MAX_EVALUATION_MEMORY_BYTES = 1024 * MIB

# A provider that asks for a longer wait is not waited for.
MAX_WAIT_SECONDS = 60
# How long a batch sits out a limit or an outage.
DEFAULT_WAIT_SECONDS = 900.0
# How long calls in flight may go on once nobody waits for them. They are being paid for.
GRACE_SECONDS = 30


def in_mib(size: int) -> str:
    """Format a size in bytes as MiB, or as GiB from there on."""
    return f"{size / MIB:g} MiB" if size < 1024 * MIB else f"{size / MIB / 1024:g} GiB"
