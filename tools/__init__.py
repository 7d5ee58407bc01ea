"""The `lb` command. `cli` holds the app and reports errors; each command or family of commands has its own module.

A command module imports trio, the client and the broker inside its functions, so that `lb --help` stays quick.
"""
