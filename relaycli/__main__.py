from relaycli.cli.app import main

main()
