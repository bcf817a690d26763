"""The rows reader, with its errors worded as the command shows them."""

from relaycli import UsageError
from relaycli.cli.error_messages import explain
from relaycli.files.documents.reading import InputReader
from relaycli.files.tables import reader


def read_rows(source, columns, encoding="utf-8", **options):
    try:
        yield from reader.read_rows(source, columns, InputReader(encoding), **options)
    except UsageError as error:
        raise UsageError(explain(error)) from None
