"""Turns a file's bytes into text. chardetng detects the encoding, unless the user or a byte order mark names it."""

import codecs
import io
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import filterfalse
from pathlib import Path

import chardetng_py  # type: ignore[import-untyped]
import pyarrow as pa

from shadowserve.errors import DataError

_BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 18
# chardetng has no UTF-16, and leaves byte order marks to its caller.
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# chardetng gives the web's names. Python's codecs of those names lack characters that Windows writes.
_WINDOWS_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "cp950"}


def check_encoding(encoding: str | None) -> None:
    """Refuse a name that is not one of Python's text encodings."""
    try:
        io.TextIOWrapper(io.BytesIO(), "utf-8" if encoding is None else encoding).close()
    except LookupError, ValueError:
        raise DataError(
            f'--encoding is "{encoding}", which is not a known encoding. Give one such as utf-8, cp1252, cp1251 or gbk.'
        ) from None


def _sample(path: Path) -> bytes:
    """The first lines that are not plain ASCII, wherever they are in the file. Only those tell encodings apart."""
    sample = bytearray()
    with io.BufferedReader(pa.input_stream(path)) as stream:
        while block := stream.read(_BLOCK_BYTES) + stream.readline():
            for line in () if block.isascii() else filterfalse(bytes.isascii, block.splitlines(keepends=True)):
                sample += line
                if len(sample) >= _SAMPLE_BYTES:
                    return bytes(sample)
    return bytes(sample)


def encoding_of(path: Path, named: str | None) -> str:
    """The name of Python's codec for a text file: that of its byte order mark, or the named one, or a detected one."""
    with pa.input_stream(path) as stream:
        start = stream.read(3)
    marked = (encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
    return next(marked, named) or _detect(path)


def json_encoding_of(path: Path, named: str | None) -> str:
    """JSON is UTF-8 by its standard, so a stray byte in it is an error, and no sign of another encoding."""
    return encoding_of(path, named or "utf-8")


def _detect(path: Path) -> str:
    sample = _sample(path)
    detected = chardetng_py.detect(sample, allow_utf8=True)
    encoding = codecs.lookup(_WINDOWS_CODECS.get(detected, detected)).name
    if encoding != "utf-8" and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", sample.decode(encoding, "replace"))):
        _announce(path.name, encoding, word[0])
    return encoding


@cache  # a command may open one file several times
def _announce(file: str, encoding: str, word: str) -> None:
    """A few accented letters can fit two encodings, and only a person can see which is meant."""
    logging.getLogger("shadowserve").warning(
        "%r is read as %s. If %r is misspelled, name the encoding with --encoding.", file, encoding, word
    )


def not_in_encoding(path: Path, encoding: str) -> DataError:
    return DataError(
        f"{path.name} is not text in {encoding}. Name its encoding with --encoding, such as --encoding cp1252, "
        "or save it as CSV in UTF-8, or as Parquet, JSON Lines or xlsx."
    )


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """The file's text, with its line endings as they are and without a byte order mark."""
    codec = "utf-8-sig" if _is_utf8(encoding) else encoding
    try:
        with io.TextIOWrapper(pa.input_stream(path), codec, newline="") as text:
            yield text
    except UnicodeError:
        raise not_in_encoding(path, encoding) from None


@contextmanager
def open_in_utf8(path: Path, encoding: str) -> Iterator[pa.NativeFile]:
    """A stream for Arrow's CSV reader, whose threads must not call back into Python to transcode."""
    if _is_utf8(encoding):
        try:
            yield pa.input_stream(path)
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise not_in_encoding(path, encoding) from None
            raise
        return
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as copy:
        with open_text(path, encoding) as text:
            shutil.copyfileobj(text, copy)
        copy.flush()
        yield pa.input_stream(copy.name)


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
