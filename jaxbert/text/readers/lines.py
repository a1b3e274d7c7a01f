"""Reads the lines of a text file, compressed or not, and says what is wrong with a file that is not text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxbert.errors import UserError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE_CHARACTERS = 2**27
MAX_WHOLE_CHARACTERS = 2**29
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ENCODING_REMEDY = "Convert it to UTF-8 or, if every file is in one encoding, name that, as in --encoding gbk."
_BYTES_LOOKED_AT = 512
_UNPACK, _NOT_TEXT = "Unpack it, and name what it holds.", "Leave it out, or save its text as a text file."
# How files that are not text begin, with what each is and the remedy.
_SIGNATURES = {
    re.escape(LFS_POINTER): "a Git LFS pointer, which stands for a file that was not downloaded. Run `git lfs pull`.",
    rb"\x89PNG\r\n": f"a PNG image, not text. {_NOT_TEXT}",
    rb"\xff\xd8\xff": f"a JPEG image, not text. {_NOT_TEXT}",
    rb"GIF8[79]a.{0,8}\0": f"a GIF image, not text. {_NOT_TEXT}",
    rb"%PDF-\d": f"a PDF document, not text. {_NOT_TEXT}",
    rb"\xd0\xcf\x11\xe0": f"a Microsoft Office document, not text. {_NOT_TEXT}",
    rb"SQLite format 3\0": "an SQLite database. Export its table as CSV or JSON Lines.",
    rb"PK\x03\x04": f"a zip archive, or an office document packed as one. {_UNPACK}",
    rb".{257}ustar[\0 ]": f"a tar archive. {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7-Zip archive. {_UNPACK}",
    rb"Rar!\x1a": f"a RAR archive. {_UNPACK}",
    rb"\x1f\x8b": "compressed with gzip. Unpack it, or end its name with .gz.",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2. Unpack it, or end its name with .bz2.",
    rb"\xfd7zXZ": "compressed with xz. Unpack it, or end its name with .xz.",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or end its name with .zst.",
    rb"PAR1\x15": "a Parquet file. End its name with .parquet, and do not compress it.",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file. End its name with .arrow, and do not compress it.",
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

Lines = Iterator[tuple[int, str]]  # each with its number, from 1


def _open_zstd(path: Path) -> Any:
    """Allows the largest window, which `zstd --long=31` uses for the big dumps of web text."""
    window = zstd.DecompressionParameter.window_log_max
    return zstd.open(path, options={window: window.bounds()[1]})


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}


def numbered_lines(path: Path, encoding: str = "utf-8") -> Lines:
    """Yields each line, stripped, with its number. A line that is not text is refused."""
    return ((number, line.strip()) for number, line in checked_lines(path, encoding))


def whole_text(path: Path, encoding: str) -> str:
    """Returns the text of a file that is small enough to hold in memory, with every line end made LF."""
    lines, size = [], 0
    for _, line in checked_lines(path, encoding):
        lines.append(line)
        size += len(line)
        if size > MAX_WHOLE_CHARACTERS or (len(lines) == 1 and path.stat().st_size > 4 * MAX_WHOLE_CHARACTERS):
            raise UserError(f"{path} is over the limit of {MAX_WHOLE_CHARACTERS:,} characters a file. Split it.")
    return "".join(lines)


def format_of(path: Path) -> str:
    """Returns the file's suffix in lower case, passing over that of any compression: ".csv" for a.CSV.gz."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if name.suffix in _DECOMPRESSORS else name).suffix


def flaw_in(text: str, encoding: str) -> str | None:
    """Returns why a line from `raw_lines` is not text, or None if it is."""
    if "\0" in text:
        return "a NUL byte, which text does not have. Remove it if it is a stray one, or leave out a binary file."
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        return f"not valid {encoding}. {_ENCODING_REMEDY}"
    return None


def raw_lines(path: Path, encoding: str, keep_line_ends: bool = False) -> Lines:
    """Yields each line with its number. Only the first is checked with `flaw_in`, as it shows a wrong kind of file.

    LF, CRLF and CR end a line, and become LF unless `keep_line_ends` is set. U+2028 does not end one.
    """
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"Unknown encoding {encoding}. Use a name such as utf-8, gbk or cp1252.") from None
    opener, number = _DECOMPRESSORS.get(path.suffix.lower(), lambda path: path.open("rb")), 0
    try:
        if path.suffix.lower() in _DECOMPRESSORS:
            refuse_other_kind(path)
        with opener(path) as stream:
            if cause := _why_not_text(stream.peek(_BYTES_LOOKED_AT)[:_BYTES_LOOKED_AT], encoding):
                raise UserError(f"{path} is {cause}")
            file = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="" if keep_line_ends else None)
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if number == 1 and (flaw := flaw_in(line, encoding)):
                    raise UserError(f"{path}, line 1: {flaw}")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UserError(
                        f"{path}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} characters "
                        "a line. Break it into lines."
                    )
                # Joining files leaves byte-order marks on later lines too.
                yield number, line.lstrip("\ufeff")
    except UnicodeError:
        raise UserError(f"{path}, from line {number + 1}: not valid {encoding}. {_ENCODING_REMEDY}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"{path} cannot be read: {cause}. Check the path.") from None
        raise UserError(f"{path} cannot be read after line {number}: {error}. Is the file whole?") from None


def refuse_other_kind(path: Path) -> None:
    """Refuses a file whose suffix names one binary format, and whose first bytes show another."""
    with path.open("rb") as file:
        kind = _kind_of(file.read(_BYTES_LOOKED_AT))
    # The remedy for each format that can be read names its suffix.
    suffix = {".zstd": ".zst", ".feather": ".arrow"}.get(path.suffix.lower(), path.suffix.lower())
    if kind and f"name with {suffix}" not in kind:
        raise UserError(f"{path} is {kind}")


def _kind_of(start: bytes) -> str | None:
    return next((kind for signature, kind in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)


def _why_not_text(start: bytes, encoding: str) -> str | None:
    """Returns what a file that begins with these bytes is, if it is not text in `encoding`. This only refuses."""
    if kind := _kind_of(start):
        return kind
    given = codecs.lookup(encoding).name
    for mark, marked in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            if given.startswith(marked):
                return None
            return f"in {marked.upper()}, as its byte-order mark shows. Use --encoding {marked}, for every file."
    if given.startswith(("utf-16", "utf-32")) or start.count(0) < 2:
        return None
    # In UTF-16, a space, a line end and each Latin letter has one zero byte, always on the same side.
    for side, order in ((1, "le"), (0, "be")):
        if start[side::2].count(0) > max(len(start) / 20, 0.9 * start.count(0)):
            return f"in UTF-16, by the look of its bytes. Use --encoding utf-16-{order}, for every file."
    controls = len(re.findall(rb"[\0-\x08\x0e-\x1a]", start))
    return f"binary data, not text. {_NOT_TEXT}" if controls > max(4, len(start) / 25) else None


def checked_lines(path: Path, encoding: str) -> Lines:
    """Yields each line, with its end, after its number. A line that is not text is refused."""
    for number, line in raw_lines(path, encoding):
        if flaw := flaw_in(line, encoding):
            raise UserError(f"{path}, line {number}: {flaw}")
        yield number, line
