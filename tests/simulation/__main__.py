"""`python -m tests.simulation SEED` replays a seed with its journal; `FIRST LAST` runs a range and lists failures."""

import argparse
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.scenario import run

_PROGRESS_EVERY = 100


def failure_of(seed, only_fault=None):
    try:
        run(seed, only_fault)
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        return traceback.format_exception_only(error)[0].splitlines()[0][:200]
    return None


def soak(seeds, jobs):
    failed = []
    with ProcessPoolExecutor(jobs) as pool:
        for seed, failure in zip(seeds, pool.map(failure_of, seeds), strict=True):
            if failure:
                failed.append(seed)
                print(f"seed {seed}: {failure}", flush=True)
            if (seed + 1) % _PROGRESS_EVERY == 0:
                print(f"done up to seed {seed}", flush=True)
    print(f"{len(failed)} of {len(seeds)} seeds failed", *failed)
    return bool(failed)


def replay(seed):
    os.environ.setdefault("JOURNAL_LINES", "0")  # All of them, should it fail.
    journal, digest = run(seed)
    print(*journal, f"passed, with digest {digest}", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--step", type=int, default=1, help="from 4, a step of 5 gives the seeds with transactions")
    given = parser.parse_args()
    if given.last is None:
        sys.exit(replay(given.first))
    sys.exit(soak(range(given.first, given.last + 1, given.step), given.jobs))
