"""The input as text, whatever its encoding and line ends, a bounded piece at a time."""

import codecs
import io
import os
import re
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Self

from logbroker.tools.loading.hints import BadInput

MAX_ROW_CHARS = 8 * 2**20
_READ_BYTES = 64 * 2**10
_GZIP = b"\x1f\x8b"
_GZIP_WINDOW = 31
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
}
# A UTF-8 letter, a run of high bytes as other scripts have, or a byte that Windows-1252 leaves unused.
_NOT_WINDOWS_1252 = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\x80-\xff]{4}|[\0\x81\x8d\x8f\x90\x9d]"
)


class Source:
    """A file can be read again and again. A pipe can be read once, and what `peek` took is given again."""

    def __init__(self, path: Path | None, encoding: str | None) -> None:
        self.name = "stdin" if path is None else str(path)
        self.suffix = "" if path is None else Path(path.name.lower().removesuffix(".gz")).suffix
        self.before_waiting: Callable[[], None] = lambda: None
        """Called before each read of a pipe, which may block for long."""
        self._path = path
        self._encoding = encoding
        self._files = ExitStack()
        self._peeked: list[bytes] = []
        self._ended = False

    def __enter__(self) -> Self:
        # No buffered reader: a thread left waiting inside one would hold its lock as Python exits.
        self._file = self._files.enter_context(io.FileIO(self._path or 0, closefd=self._path is not None))
        self.rereadable = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        self.interactive = self._file.isatty()
        self._start = self._file.tell() if self.rereadable else 0
        # A file that grows meanwhile is read to the same point each time. Those under /proc claim to be empty.
        self._end = os.fstat(self._file.fileno()).st_size
        self.rereadable &= self._end > 0
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def spool(self) -> None:
        """Copies a pipe to a temporary file, so that it can be read twice."""
        if not self.rereadable:
            copy = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it.
            copy.writelines(self._read(keep=False))
            copy.flush()
            self._file, self._start, self._end = io.FileIO(copy.fileno(), closefd=False), 0, copy.tell()
            self.rereadable = True

    def settle_encoding(self) -> str | None:
        """Falls back to Windows-1252 for a file that looks like it and nowhere like UTF-8, and returns its name."""
        if self._encoding or not self.rereadable or _marked_encoding(next(self._bytes(keep=False))) or self._is_utf8():
            return None
        if not any(_NOT_WINDOWS_1252.search(block) for block in self._bytes(keep=False)):
            self._encoding = "windows-1252"
        return self._encoding

    def peek(self, enough: Callable[[str], bool]) -> str:
        """The start of the text: until it is `enough`, or as much as one read gives. Its encoding is not checked."""
        head = ""
        for piece in self._text(keep=True, errors="replace"):
            head += piece
            if enough(head) or len(head) >= _READ_BYTES // 4:
                break
        return head

    def pieces(self) -> Iterator[str]:
        """The text from its start, with every line end as `\\n`."""
        return self._text(keep=False)

    def lines(self) -> Iterator[str]:
        """The lines, without their ends."""
        rest, count = "", 0
        for piece in self.pieces():
            *whole, rest = (rest + piece).split("\n")
            yield from whole
            count += len(whole)
            if len(rest) > MAX_ROW_CHARS:
                raise BadInput(count + 1, f"the line is longer than {MAX_ROW_CHARS:,} characters")
        if rest:
            yield rest

    def _is_utf8(self) -> bool:
        try:
            return all(codecs.iterdecode(self._bytes(keep=False), "utf-8"))
        except UnicodeDecodeError:
            return False

    def _text(self, keep: bool, errors: str = "strict") -> Iterator[str]:
        blocks = self._bytes(keep)
        first = next(blocks, b"")
        for magic, kind in _NOT_TEXT.items():
            if first.startswith(magic):
                raise BadInput(None, f"it is {kind}", "Save or unpack it as CSV, JSON or plain text first.")
        encoding = self._encoding or _marked_encoding(first) or "utf-8"
        decoder, line_ends = codecs.getincrementaldecoder(encoding)(errors), io.IncrementalNewlineDecoder(None, True)
        line, at_start = 1, True
        for block in chain([first], blocks, [None]):
            problem = None
            try:
                text = decoder.decode(block or b"", final=block is None)
            except UnicodeError as error:
                text, problem = _decodable_start(error), f"the text is not valid {encoding.upper()}"
            if "\0" in text:
                text, problem = text.partition("\0")[0], "there is a NUL byte, so this is not text"
            text = line_ends.decode(text.removeprefix("\ufeff") if at_start else text, block is None or bool(problem))
            line, at_start = line + text.count("\n"), at_start and not text
            if text:
                yield text
            if problem:
                raise BadInput(line, problem, "If it is text, name its encoding, as in --encoding windows-1252.")

    def _bytes(self, keep: bool) -> Iterator[bytes]:
        blocks, first = self._read(keep), b""
        for block in blocks:
            if len(first := first + block) >= 4 or b"\n" in first:  # Enough to show a magic number.
                break
        whole = chain([first], blocks)
        return _gunzip(whole) if first.startswith(_GZIP) else whole

    def _read(self, keep: bool) -> Iterator[bytes]:
        if self.rereadable:
            for at in range(self._start, self._end, _READ_BYTES):
                yield os.pread(self._file.fileno(), min(_READ_BYTES, self._end - at), at)
            return
        yield from self._peeked.copy()
        while not self._ended:
            self.before_waiting()
            if block := os.read(self._file.fileno(), _READ_BYTES):
                self._peeked += [block] * keep
                yield block
            self._ended = not block


def _marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    match [byte == 0 for byte in start[:4]]:
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
    return None


def _decodable_start(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return error.object[: error.start].decode("latin-1" if error.encoding == "charmap" else error.encoding, "replace")


def _gunzip(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Unlike `gzip.open`, this gives out what has arrived without waiting for a pipe to send more."""
    stream = zlib.decompressobj(_GZIP_WINDOW)
    try:
        for block in blocks:
            while block:
                if stream.eof:
                    stream = zlib.decompressobj(_GZIP_WINDOW)
                if out := stream.decompress(block, _READ_BYTES):
                    yield out
                block = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
    except zlib.error as error:
        raise BadInput(None, f"the gzip data is damaged ({error})") from None
    if not stream.eof:
        raise BadInput(None, "the gzip data is cut short")
