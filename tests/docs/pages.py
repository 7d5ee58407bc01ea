"""Finds the examples in the manual. The rules are in `test_examples.py`."""

import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.peers import ROOT

_RUN = ("sh", "python")
_DATA = {"text": str, "mermaid": str, "json": json.loads, "toml": tomllib.loads}
_LOOKS_LIKE_CODE = re.compile(r"^\s*(\$ |>>> |lb [a-z-]|pip install|import \w|from \S+ import |async with )", re.M)
_FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
_SLOW = re.compile(r"^[^#\n]*?(\bpip install|\bmake\b|\bkafka-[a-z-]+\.sh|\bkcat\b)", re.M)
_ADDRESS = re.compile(r"([A-Za-z][\w.-]*|\d+(?:\.\d+){3}):(\d{4,5})(?![\w.])")


OWN_TESTS = {"spark.md": "tests.interop.test_spark"}
"""Pages that a test of their own runs instead. Its `blocks(language)` gives the code that it runs."""


class PageError(Exception):
    """A page breaks a rule, or one of its examples failed."""


@dataclass
class Block:
    page: Path
    line: int
    language: str
    code: str
    shown: str | None = None
    """The output that the page gives for it."""

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self) -> str | None:
        found = _FILE_NAME.match(self.code)
        return found[1] if found else None

    @property
    def slow(self) -> bool:
        return self.language == "sh" and bool(_SLOW.search(self.code))

    @property
    def must_fail(self) -> bool:
        return bool(re.search(r"^(error|[\w.]+Error): ", self.shown or "", re.M))

    @property
    def ports(self) -> set[int]:
        return {int(port) for _, port in _ADDRESS.findall(self.code)}


def page_paths() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def pages_with(*, slow: bool) -> list[Path]:
    """The pages that have such an example and no test of their own. One that breaks a rule is left to the check."""
    found = []
    for path in page_paths():
        with suppress(PageError):
            if path.name not in OWN_TESTS and any(block.slow == slow for block in read_examples(path)):
                found.append(path)
    return found


def read_examples(path: Path) -> list[Block]:
    """Raises `PageError` for anything that could be an example and would not be run."""
    blocks, above = [], None
    for token in MarkdownIt().parse(path.read_text("utf-8")):
        example, above = above, None
        if token.type not in ("fence", "code_block", "html_block"):
            continue
        block = Block(path, token.map[0] + 1, token.info.strip(), token.content)
        if token.type == "html_block":
            if re.search("<pre|<code|```", token.content):
                raise PageError(f"{block}: code inside HTML is not run; use a fence, with empty lines around it")
        elif block.language in _RUN or (block.language in _DATA and block.file_name):
            _check_hosts(block)
            blocks.append(above := block)
        elif block.language not in _DATA:
            known = ", ".join((*_RUN, *_DATA))
            raise PageError(f"{block}: a block must be fenced and labelled as one of {known}, not {block.language!r}")
        elif example and not example.file_name:
            example.shown = block.code
        else:
            _check_data(block)
    for index, block in enumerate(blocks):
        if block.file_name and not any(_uses(later, block.file_name) for later in blocks[index + 1 :]):
            raise PageError(f"{block}: no example below it uses {block.file_name}")
    return blocks


def _uses(block: Block, file_name: str) -> bool:
    if block.language == "sh" and re.fullmatch(r"(test_\w+|conftest)\.py", file_name):
        return bool(re.search(r"^(python3? -m )?pytest\b", block.code, re.M))
    module = re.escape(file_name.removesuffix(".py"))
    return file_name in block.code or bool(re.search(rf"^(import|from) {module}\b", block.code, re.M))


def _check_hosts(block: Block) -> None:
    for host, port in _ADDRESS.findall(block.code):
        if host not in ("127.0.0.1", "localhost"):
            raise PageError(f"{block}: {host}:{port} is not on loopback, so this cannot be run")


def _check_data(block: Block) -> None:
    if found := _LOOKS_LIKE_CODE.search(block.code):
        raise PageError(f"{block}: {found[1]!r} looks like an example; label it sh or python, so that it is run")
    try:
        _DATA[block.language](block.code)
    except ValueError as error:
        raise PageError(f"{block}: this is not valid {block.language}: {error}") from None
