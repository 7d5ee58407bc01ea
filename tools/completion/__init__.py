"""Shell completion. At each Tab, a script from `scripts` runs `lb __complete`, and `answer` replies with `candidates`.

Typer's own is not used: it hands bash a name unquoted and zsh one to `eval`, and anybody can name a group `$(x)`.
"""
