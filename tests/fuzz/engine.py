"""The process that atheris runs in: `python -m tests.fuzz.engine TARGET CORPUS FINDINGS [libFuzzer's options]`.

A target is a module with `seeds()`, which gives valid inputs, and `run(data)`, which raises only for a bug. It may
have `mutate(data, random, mutate_bytes)`, to change an input in ways that know its structure, and `finish()`, if it
keeps state between inputs.
"""

import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from random import Random

import atheris


def use_kernel(library):
    spec = importlib.util.spec_from_file_location("logbroker.wire._kernel", library)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def kind_of(error):
    """Names a finding by what was raised and where, so that a run keeps one input for each and goes on."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "-packages" not in frame.filename and frame.filename.endswith(".py")][-1]
    return f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"


def main(name, corpus, findings, *options):
    if library := os.environ.get("FUZZ_KERNEL"):
        use_kernel(library)
    with atheris.instrument_imports(include=["logbroker"], enable_loader_override=False):
        target = importlib.import_module(f"tests.fuzz.{name}")
    for seed in target.seeds():
        Path(corpus, hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    seen = set()

    def run(data):
        try:
            target.run(data)
        except Exception as error:
            if (kind := kind_of(error)) not in seen:
                seen.add(kind)
                Path(findings, kind).write_bytes(getattr(error, "replay", data))
                Path(findings, f"{kind}.txt").write_text(traceback.format_exc(), errors="replace")

    def mutate(data, max_size, seed):
        changed = target.mutate(data, Random(seed), lambda part: atheris.Mutate(part, len(part) + 64))
        return changed if len(changed) <= max_size else data

    atheris.Setup([name, corpus, *options], run, **({"custom_mutator": mutate} if hasattr(target, "mutate") else {}))
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
