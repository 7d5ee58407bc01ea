from logbroker.tools.cli import main

main()
