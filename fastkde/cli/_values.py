"""The values of the command line's options, from their text."""

import re
from argparse import ArgumentTypeError
from datetime import datetime, timedelta
from typing import TypeAlias

from fastkde.cli._times import DATE

_SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(rf"([-+.\deE]+) *({'|'.join(_SECONDS_IN)}|D|W)")  # pandas has capitals
_END = rf" *({DATE}|[^:]*?) *"  # only a date may have colons of its own
_INTERVAL = re.compile(rf"(?:([^=]+)=)?{_END}:{_END}")

Value: TypeAlias = float | datetime | timedelta
Interval: TypeAlias = list[Value | None]  # None stands for an open end


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def bandwidth(text: str) -> str | Value | list[Value] | list[list[Value]]:
    if text.isalpha():
        return text
    try:
        matrix = [[_value(entry) for entry in row.split(",")] for row in text.split(";")]
    except (ValueError, OverflowError):
        raise _expected(
            'a rule, h, "h1,h2" or "H11,H12;H21,H22", with a duration as in 3d', text
        ) from None
    if len(matrix) > 1:
        return matrix
    (widths,) = matrix
    return widths if len(widths) > 1 else widths[0]


def intervals(text: str) -> list[Interval] | dict[str, Interval]:
    """For each column in turn, or for those that are named."""
    error = _expected(
        "LOW:HIGH for each column, as in '0:1,0:', or by name, as in 'x=0:1', "
        "with the year first in a date",
        text,
    )
    found = []
    for part in text.split(","):
        match = _INTERVAL.fullmatch(part.strip() or ":")
        if match is None:
            raise error
        name, *ends = match.groups()
        try:
            found.append((name, [_value(end) if end else None for end in ends]))
        except (ValueError, OverflowError):
            raise error from None
    by_name = {name.strip(): interval for name, interval in found if name}
    if by_name and len(by_name) < len(found):
        raise error
    return by_name or [interval for _, interval in found]


def _value(text: str) -> Value:
    """A number, a date such as 2024-01-31T12:00, or a duration such as 3d."""
    text = text.strip()
    if re.fullmatch(DATE, text):
        return datetime.fromisoformat(text.replace("/", "-"))
    duration = _DURATION.fullmatch(text)
    if duration:
        count, unit = duration.groups()
        return timedelta(seconds=float(count) * _SECONDS_IN[unit.lower()])
    return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)  # with every digit


def effective_size(text: str) -> str | float:
    try:
        return text if text == "chain" else float(text)
    except ValueError:
        raise _expected("a number or 'chain'", text) from None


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
