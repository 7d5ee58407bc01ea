"""What each shell needs in order to ask `lb`, and where that is installed. No reply is ever evaluated."""

import os
import shlex
from pathlib import Path

from logbroker.tools.failure import Failure

WANTS_FILES = 3
"""The exit status with which `lb __complete` leaves the word to the shell."""

_SCRIPTS = {
    "bash": f"""\
_lb() {{
    local reply
    reply=$(lb __complete "${{COMP_LINE:0:COMP_POINT}}" "$2" 2>/dev/null)
    (($? == {WANTS_FILES})) && compopt -o default
    COMPREPLY=()
    [[ -z $reply ]] || mapfile -t COMPREPLY <<<"$reply"
}}
complete -F _lb lb
""",
    "zsh": f"""\
_lb() {{
    local reply
    reply=$(lb __complete "${{words[1,CURRENT-1]}} $QIPREFIX$PREFIX" 2>/dev/null)
    if (($? == {WANTS_FILES})); then
        compset -P '--*='
        _files
    else
        compadd -- ${{(f)reply}}
    fi
}}
(($+functions[compdef])) || {{ autoload -Uz compinit && compinit }}
compdef _lb lb
""",
    "fish": f"""\
function __lb_complete
    lb __complete (commandline -cp | string collect) 2>/dev/null
    if test $status = {WANTS_FILES}
        complete -C "__lb_any_command "(commandline -ct)
    end
end
complete -c lb -f -a '(__lb_complete)'
""",
}


def script(shell: str) -> str:
    if shell not in _SCRIPTS:
        raise Failure(f"there is no completion for the shell {shell!r}", "Pass --shell bash, zsh or fish.")
    return _SCRIPTS[shell]


def install(shell: str) -> Path:
    """Returns the file that the shell reads as it starts. A second install changes nothing more."""
    text, home = script(shell), Path.home()
    if shell == "fish":
        return _write(Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "fish/completions/lb.fish"), text)
    saved = _write(Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share", f"logbroker/complete.{shell}"), text)
    startup = home / ".bashrc" if shell == "bash" else Path(os.environ.get("ZDOTDIR") or home, ".zshrc")
    line = os.fsencode(f"source {shlex.quote(str(saved))}")
    with startup.open("a+b") as file:  # Never rewritten, so that a failure cannot cost the user its contents.
        file.seek(0)
        if line not in file.read().splitlines():
            file.write(b"\n%b\n" % line)
    return startup


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
