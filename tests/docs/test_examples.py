"""Runs every example in README.md and docs/. One page: `pytest tests/docs/test_examples.py -k cli.md`.

1. Every block has a label. `sh` and `python` are run. `text`, `json`, `toml` and `mermaid` are data, and may not hold
   commands. Any other label, or none, is an error.
2. A page runs from top to bottom in one `bash -e -o pipefail`, in a new folder that holds `examples/`, with an empty
   broker at 127.0.0.1:9092 unless the page runs `lb serve` itself. Topics, files and shell variables carry over.
3. Each `python` block is a whole script in a process of its own: it imports what it uses. One that defines `test_*`
   is run by pytest.
4. A block whose first line is a comment with a file's name, as in `# worker.py`, is saved as that file instead of run.
   An example below it must use it.
5. A data block right below an example, with no prose between, is all that the example prints, stderr included. Spacing
   does not count, and `...` stands for anything. If a line begins `error: ` or `SomeError: `, the example must fail.
6. An example must end by itself. Only `lb serve`, `etcd` and `lb consume --follow` need not: each gets a terminal of
   its own, and must end well when they are stopped after the last block.
7. Addresses are on 127.0.0.1 or localhost, with the port written out. Each port becomes a free one, as does the default
   in any Python process. `~` and paths such as /var/lib/x lead into the test's own folder.
8. A block with `pip install`, `make`, `kafka-*.sh` or `kcat` is slow, and is left out here, so the rest may not
   depend on it, installs aside. `tests/interop/test_examples.py` runs such a page whole, in a clone. There, a page with
   `pip install` starts in an empty environment, and must install all that it imports.
9. A page in `OWN_TESTS` is run by that test instead, and only rule 1 holds for it.
"""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

from tests.docs.pages import OWN_TESTS, page_paths, pages_with, read_examples
from tests.docs.running import run_examples
from tests.interop import test_examples as slow_tests

PAGES = pages_with(slow=False)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """The pages that pytest has selected, started three at a time, since each is one process after another."""
    tests = [test for test in request.session.items if getattr(test, "function", None) is test_the_quick_examples_run]
    threads, started = ThreadPoolExecutor(3), {}
    for path in (test.callspec.params["path"] for test in tests):
        quick = [block for block in read_examples(path) if not block.slow]
        started[path] = threads.submit(run_examples, quick, tmp_path_factory.mktemp(path.stem))
    yield started
    threads.shutdown(cancel_futures=True)


@pytest.mark.lengthy
@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_quick_examples_run(path, runs):
    runs[path].result()


@pytest.mark.parametrize("path", page_paths(), ids=lambda path: path.name)
def test_every_example_has_a_test(path):
    for block in read_examples(path):
        if path.name in OWN_TESTS:
            assert block.code in import_module(OWN_TESTS[path.name]).blocks(block.language), block
        else:
            assert path in (slow_tests.PAGES if block.slow else PAGES), block
