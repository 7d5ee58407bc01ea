"""The `lb` command. `cli` reports errors and `commands` names the commands; each, or each family, has its own module.

A command module imports trio, the client and the broker inside its functions, so that `lb --help` stays quick.
"""
