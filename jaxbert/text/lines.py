"""The lines of a text file, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxbert.errors import UserError

MAX_LINE_CHARACTERS = 2**27
MAX_WHOLE_CHARACTERS = 2**29
_REMEDY = "If it is text, name its encoding, as in --encoding gbk or --encoding utf-16."


def numbered_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Each line, stripped, with its number."""
    return ((number, line.strip()) for number, line in _lines(path, encoding))


def whole_text(path: Path, encoding: str) -> str:
    """For a file that is held in memory. Every line ends in LF."""
    lines, size = [], 0
    for _, line in _lines(path, encoding):
        lines.append(line)
        size += len(line)
        if size > MAX_WHOLE_CHARACTERS or (len(lines) == 1 and path.stat().st_size > 4 * MAX_WHOLE_CHARACTERS):
            raise UserError(f"{path} is over the limit of {MAX_WHOLE_CHARACTERS:,} characters a file. Split it.")
    return "".join(lines)


def format_of(path: Path) -> str:
    """The suffix under any .gz, in lower case."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """LF, CRLF and CR end a line; U+2028 does not."""
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"Unknown encoding {encoding}. Use a name such as utf-8, gbk or cp1252.") from None
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    number = 0
    try:
        with opener(path, "rt", encoding=encoding) as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UserError(
                        f"{path}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} characters "
                        "a line. Break it into lines."
                    )
                if "\0" in line:
                    raise UserError(f"{path}, line {number}: a NUL byte, so not {encoding} text. {_REMEDY}")
                # Joining files leaves byte-order marks on later lines too.
                yield number, line.lstrip("\ufeff")
    except UnicodeDecodeError as error:
        number += 1 + error.object[: error.start].count(b"\n")
        raise UserError(f"{path}, line {number}: not valid {encoding}. {_REMEDY}") from None
    except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} cannot be read after line {number}: {error}. Is the file whole?") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
