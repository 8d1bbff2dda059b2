"""Puts the library's errors in the command line's terms: its flags, and its count of rows."""

import contextlib
import re
from collections.abc import Iterator

from fastkde.cli._reading import InputFile

_FLAGS = {
    "log": "--log-axes",
    "bounds": "--bounds",
    "periodic": "--periodic",
    "weights": "--weights",
    "counts": "--counts",
    "bandwidth": "--bandwidth",
}
# A later mention, or one after a quote, could be part of a column's name or of a label.
_ROW = re.compile(r"""([^'"]*?)\brow (\d+),?""")
_KEYWORD = re.compile(r'\b(form|backend)="(\w+)"')
_PHRASES = {
    "bounds=(0, None)": "--bounds NAME=0:",
    "bounds={0: (0, None)}": "--bounds NAME=0:",
    "None or (low, high)": "LOW:HIGH",
    "bounds (low, high)": "--bounds NAME=LOW:HIGH",
    "a timedelta": "a duration such as 3d",
}


def with_flags(message: str) -> str:
    """In the place of any advice that is written in Python."""
    for python, flag in _PHRASES.items():
        message = message.replace(python, flag)
    return _KEYWORD.sub(r"--\1 \2", message)


@contextlib.contextmanager
def fitting_to(file: InputFile) -> Iterator[None]:
    """Errors name a flag or the file, and refer to a row as errors in reading it do."""
    try:
        yield
    except ValueError as error:
        argument, _, cause = str(error).partition(": ")
        subject = file.name if argument == "data" else _FLAGS.get(argument)
        if subject is None:
            raise
        mention = _ROW.match(cause)
        if mention:
            cause = f"{mention[1]}{file.shown_row(int(mention[2]))},{cause[mention.end() :]}"
        raise ValueError(f"{subject}: {cause}") from error
