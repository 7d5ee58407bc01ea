"""`make fuzz`: runs each target under atheris, in a process of its own, and says what came of it."""

import argparse
import importlib.util
import os
import re
import resource
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORK = ROOT / ".fuzz"
TARGETS = ("requests", "batches", "recovery", "calls")
RSS_LIMIT_MB = 2048


def sanitized_kernel(source):
    """Builds the kernel with AddressSanitizer and coverage. Returns the environment in which a process uses it."""
    c_file, library = WORK / "_kernel.c", WORK / "_kernel.so"
    cython = [sys.executable, "-m", "cython", "--module-name=logbroker.wire._kernel"]
    subprocess.run([*cython, source, "-o", c_file], check=True)
    flags = ["-shared", "-fPIC", "-g", "-O1", "-fwrapv", "-w", "-fsanitize=address,fuzzer-no-link"]
    subprocess.run(["clang", *flags, "-I", sysconfig.get_path("include"), c_file, "-o", library], check=True)
    return {
        "FUZZ_KERNEL": str(library),
        "LD_PRELOAD": str(Path(importlib.util.find_spec("atheris").origin).parents[1] / "asan_with_fuzzer.so"),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at its exit.
        "PYTHONMALLOC": "malloc",  # Python's own allocator would hide where each buffer ends.
    }


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target, seconds, kernel_source):
    """Returns whether the run found nothing."""
    corpus, findings, log = WORK / target / "corpus", WORK / target / "findings", WORK / target / "log"
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | (sanitized_kernel(kernel_source) if target == "batches" else {})
    options = [f"-max_total_time={seconds}", f"-rss_limit_mb={RSS_LIMIT_MB}", f"-artifact_prefix={findings}/"]
    options += ["-timeout=60", "-max_len=32768", "-print_final_stats=1"]
    print(f"{target}: fuzzing for {seconds} s; the log is {log}", flush=True)
    began, cpu_before = time.time(), cpu_seconds()
    with log.open("w") as out:
        command = [sys.executable, "-m", "tests.fuzz.engine", target, corpus, findings, *options]
        status = subprocess.run(command, env=environment, cwd=ROOT, stdout=out, stderr=out, check=False).returncode
    progress = re.findall(r"^#(\d+)\s+\w+\s+cov: (\d+)", log.read_text(errors="replace"), re.MULTILINE) or [(0, 0)]
    (_, seeded), (executions, edges) = progress[0], progress[-1]
    found = [path for path in sorted(findings.iterdir()) if path.stat().st_mtime >= began and not path.suffix]
    found = [path for path in found if not path.name.startswith("slow-unit")]
    print(
        f"{target}: {int(executions):,} inputs in {cpu_seconds() - cpu_before:.0f} s of CPU; "
        f"coverage rose from {seeded} edges to {edges}; {len(found)} findings"
    )
    for path in found:
        print(f"  python -m tests.fuzz {target} --replay {path}")
    if status:
        print(f"  the fuzzer ended with status {status}: see the end of its log")
    return not (found or status)


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; by default, all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one input, without atheris")
    parser.add_argument("--kernel", type=Path, default=ROOT / "logbroker/wire/_kernel.pyx", help="the source to build")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}; there are {', '.join(TARGETS)}")
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    if arguments.replay:
        if len(arguments.targets) != 1:
            parser.error("--replay needs the one target that the input is for")
        target = importlib.import_module(f"tests.fuzz.{arguments.targets[0]}")
        target.run(arguments.replay.read_bytes())
        getattr(target, "finish", lambda: None)()
        return 0
    results = [fuzz(target, arguments.seconds, arguments.kernel.resolve()) for target in arguments.targets or TARGETS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
