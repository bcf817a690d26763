"""Sizes past which input is refused, and times past which nothing is waited for."""

MIB = 1024 * 1024

MAX_CONFIG_BYTES = 4 * MIB
MAX_INPUT_BYTES = 32 * MIB
MAX_REPLY_BYTES = 64 * MIB
MAX_PROCESS_OUTPUT_BYTES = 8 * MIB
MAX_NESTING = 200
# For one template or one match of a pattern.
MAX_EVALUATION_SECONDS = 5

# A provider that asks for a longer wait is not waited for.
MAX_WAIT_SECONDS = 60


def in_mib(size: int) -> str:
    """Format a size in bytes as MiB."""
    return f"{size / MIB:g} MiB"


# How long calls in flight may go on once nobody waits for them. They are being paid for.
GRACE_SECONDS = 30
