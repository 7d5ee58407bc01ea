"""Runs a page's examples in one shell, and compares what they print. The rules are in `test_examples.py`."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.docs.pages import Block, PageError
from tests.support.peers import ROOT, etcd_program
from tests.support.process import BrokerProcess, inherited

DEFAULT_PORT = 9092
HTTP_PORT = 9292
_HERE = Path(__file__).parent
_SERVES = re.compile(r"^\s*lb serve\b(?!.*--help)", re.M)
_UNTIL_STOPPED = re.compile(r"^(?=etcd |lb serve\b|lb consume\b.* (--follow|-f)\b)(?![^#\n]*([&|]| -n | --help))", re.M)
_OUTSIDE = re.compile(r"(?<![\w.~/}])/(?:etc|home|mnt|opt|srv|tmp|var)/[\w./-]+")


def run_examples(
    blocks: Sequence[Block],
    folder: Path,
    *,
    programs: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
    timeout_s: float = 100,
) -> list[str]:
    """Runs `blocks` in `folder / "work"`, and returns what each printed. Raises `PageError` for the first that fails.

    The folders in `programs` come first on PATH, then the one with this Python and its `lb`.
    """
    work, run, home = folder / "work", folder / "run", folder / "home"
    shutil.copytree(ROOT / "examples", work / "examples", dirs_exist_ok=True)
    run.mkdir()
    home.mkdir(exist_ok=True)
    path = [*programs, Path(sys.executable).parent, os.environ["PATH"]]
    if any(re.search(r"^etcd ", block.code, re.M) for block in blocks):
        path.append(Path(etcd_program()).parent)
    with ExitStack() as stack:
        ports = {port: _reserve(stack) for port in {DEFAULT_PORT, HTTP_PORT}.union(*(block.ports for block in blocks))}

        def moved(text: str) -> str:
            text = re.sub(r"\b\d{4,5}\b", lambda found: str(ports.get(int(found[0]), found[0])), text)
            return _OUTSIDE.sub(lambda found: _inside(folder / "root", found[0]), text)

        steps = [f"source {shlex.quote(str(_HERE / 'terminals.sh'))}"]
        steps += [_step(block, run / f"example_{block.line}", moved) for block in blocks]
        (run / "page.sh").write_text("\n".join([*steps, "close_terminals", ': >"$RUN/done"']))
        if not any(_SERVES.search(block.code) for block in blocks if block.language == "sh"):
            stack.enter_context(BrokerProcess(folder / "broker", port=ports[DEFAULT_PORT], http_port=ports[HTTP_PORT]))
        environment = {
            name: value
            for name, value in inherited().items()
            if not name.startswith(("LB_", "ETCD_", "PYTEST_", "XDG_", "MAKE", "BASH_", "ZDOTDIR"))
        }
        environment |= {
            "EXAMPLES_DEFAULT_PORT": str(ports[DEFAULT_PORT]),
            "EXAMPLES_HTTP_PORT": str(ports[HTTP_PORT]),
            "HOME": str(home),
            "PATH": os.pathsep.join(map(str, path)),
            "PYTHONPATH": str(_HERE / "startup"),
            "PYTHONUNBUFFERED": "1",
            "RUN": str(run),
            **(env or {}),
        }
        timed_out = not _run_shell(run, work, environment, timeout_s)

    outputs = [path.read_text(errors="replace") for b in blocks if (path := run / f"example_{b.line}.out").exists()]
    if not (run / "done").exists():
        logs = "".join(f"\n--- {log.stem}\n{log.read_text(errors='replace')}" for log in sorted(run.glob("*.log")))
        verdict = f"did not end in {timeout_s} s" if timed_out else "failed"
        if not outputs or (run / f"example_{blocks[-1].line}.passed").exists():
            raise PageError(f"{blocks[0].page.name}: its shell, or a command in another terminal, {verdict}{logs}")
        block = blocks[len(outputs) - 1]
        raise PageError(f"{block} {verdict}:\n{block.code}--- it printed\n{outputs[-1]}{logs}")
    for block, output in zip(blocks, outputs, strict=True):
        if block.shown is not None and not matches(moved(block.shown), output):
            raise PageError(f"{block} printed\n{output}--- but the page shows\n{block.shown}")
    return outputs


def matches(shown: str, output: str) -> bool:
    """Spacing does not count, and `...` stands for anything."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return bool(re.fullmatch(".*".join(parts), " ".join(output.split())))


def _reserve(stack: ExitStack) -> int:
    """A port that the kernel gives to nobody else meanwhile. A server can take it, as this socket never listens."""
    held = stack.enter_context(socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held.getsockname()[1]


def _inside(root: Path, path: str) -> str:
    inside = root / path.lstrip("/")
    (inside.parent if inside.suffix else inside).mkdir(parents=True, exist_ok=True)
    return str(inside)


def _step(block: Block, stem: Path, moved: Callable[[str], str]) -> str:
    """Writes the block's files, and returns the lines of shell that run it."""
    code, source = moved(block.code), stem.with_suffix(".py")
    if block.file_name or block.language == "python":
        source.write_text(code)
        # As a script, a test would only be defined, and so pass whatever it said.
        python = "python -m pytest -q" if re.search(r"^(async )?def test_", code, re.M) else "python"
        code = f"cp {shlex.quote(str(source))} {block.file_name or source.name}\n"
        code += "" if block.file_name else f"{python} {source.name}"
    else:
        code = _UNTIL_STOPPED.sub("in_another_terminal ", code.replace("\\\n", ""))
    stem.with_suffix(".sh").write_text(code)
    how, name = "expect_failure" if block.must_fail else "source", f'"$RUN/{stem.name}"'
    return f"{how} {name}.sh >>{name}.out 2>&1\n: >{name}.passed"


def _run_shell(run: Path, work: Path, env: Mapping[str, str], timeout_s: float) -> bool:
    """Returns whether it ended in time. Nothing that it started is left running."""
    with (run / "shell.log").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        shell = subprocess.Popen(["bash", run / "page.sh"], cwd=work, env=env, start_new_session=True, **streams)
    try:
        shell.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return False
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
    return True
