"""`python -m relaycli` runs the command."""

from relaycli.cli.app import main

main()
