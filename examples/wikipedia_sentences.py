"""Makes a corpus like BabyBERTa's from WikiExtractor's output: an evenly spaced sample of its sentences, one a line.

python examples/wikipedia_sentences.py extracted/*/wiki_* > sentences.txt

The sentences are in lower case, with spaces round their punctuation.
"""

import argparse
import fileinput
import re
import sys
from collections.abc import Iterator

import sentencex

_WORD_OR_MARK = re.compile(r"\w+(?:['’]\w+|[.,]\d+)*|\S")


def sentences(files: list[str], language: str) -> Iterator[list[str]]:
    """Yields the words and marks of each sentence. The files may be compressed with gzip or bzip2."""
    with fileinput.input(files, openhook=fileinput.hook_compressed, encoding="utf-8-sig") as lines:
        for line in lines:
            if line.startswith('{"'):
                sys.exit(f"{lines.filename()} is JSON. Run WikiExtractor without --json.")
            if not line.startswith(("<doc ", "</doc>")):
                parts = sentencex.segment(language, line.strip())
                yield from filter(None, (_WORD_OR_MARK.findall(part.lower()) for part in parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--words", type=int, default=13_000_000, help="about how many words and marks to keep")
    parser.add_argument("--language", default="en")
    options = parser.parse_args()
    total = sum(map(len, sentences(options.files, options.language)))
    share = min(1, options.words / max(total, 1))
    print(f"Keeping {share:.1%} of {total:,} words and marks.", file=sys.stderr)
    for number, words in enumerate(sentences(options.files, options.language)):
        if int((number + 1) * share) > int(number * share):
            sys.stdout.buffer.write(f"{' '.join(words)}\n".encode())


if __name__ == "__main__":
    main()
