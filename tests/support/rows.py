"""The rows reader, with its errors worded as the command shows them."""

from relaycli import UsageError
from relaycli.batch.rows import reader
from relaycli.cli.exits import explain


def read_rows(*args, **options):
    try:
        yield from reader.read_rows(*args, **options)
    except UsageError as error:
        raise UsageError(explain(error)) from None
