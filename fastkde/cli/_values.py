"""The values of the command line's options, from their text."""

import re
from argparse import ArgumentTypeError


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def bandwidth(text: str) -> str | float | list[float] | list[list[float]]:
    if text.isalpha():
        return text
    try:
        matrix = [[float(entry) for entry in row.split(",")] for row in text.split(";")]
    except ValueError:
        raise _expected('a rule, h, "h1,h2" or "H11,H12;H21,H22"', text) from None
    if len(matrix) > 1:
        return matrix
    (widths,) = matrix
    return widths if len(widths) > 1 else widths[0]


def intervals(text: str) -> list[list[float | None]]:
    """None stands for an open end."""
    pairs = [(part.strip() or ":").split(":") for part in text.split(",")]
    try:
        return [[_end(lower), _end(upper)] for lower, upper in pairs]
    except ValueError:
        raise _expected("LOW:HIGH for each column, as in '0:1,0:'", text) from None


def _end(text: str) -> float | None:
    return float(text) if text.strip() else None


def sizes(text: str) -> int | list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise _expected("a whole number, or one for each column", text)
    counts = [int(count) for count in text.split(",")]
    return counts if len(counts) > 1 else counts[0]


def delimiter(text: str) -> str:
    character = text.replace("\\t", "\t")
    if len(character) != 1 or character in '"\r\n':
        raise _expected("one character, such as ';' or '\\t'", text)
    return character


def line_count(text: str) -> int:
    if not text.isdecimal():
        raise _expected("a whole number", text)
    return int(text)


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except (LookupError, UnicodeError):
        raise _expected("an encoding, such as cp1252 or utf-16", text) from None
    return text


def _expected(form: str, text: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"expected {form}; got {text!r}")
