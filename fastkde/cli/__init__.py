"""The `fastkde` command."""

import os
import sys
import warnings
from collections.abc import Sequence

import duckdb
import pyarrow as pa

from fastkde.cli._parser import parse
from fastkde.cli._start_up import without_pandas
from fastkde.cli._wording import with_flags

# As a shell reports them: 128 plus the signal's number.
_INTERRUPTED = 130
_BROKEN_PIPE = 141

_USER_ERRORS = (
    ValueError,
    TypeError,
    OSError,
    ImportError,
    MemoryError,
    duckdb.Error,
    pa.ArrowException,
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command. Every failure that a user can cause ends in one line on standard error.

    Args:
        arguments: The words after `fastkde`. By default, those of this process.

    Returns:
        The exit status: 0 for success, and 1 for an error.

    Raises:
        SystemExit: After `--help` or `--version`, or with status 2 if the arguments cannot be
            parsed.

    >>> main(["eval", "absent.csv"])
    1
    """
    if arguments is None:  # the process is the command's own
        with without_pandas():
            return main(sys.argv[1:])
    try:
        options = parse(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        _say("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except _USER_ERRORS as error:
        _say(f"error: {with_flags(str(error)) or type(error).__name__}")
        return 1
    for note in options.notes:  # only now, so that an error stands alone
        _say(note)
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say(f"warning: {with_flags(str(message))}")


def _say(message: str) -> None:
    """On one line."""
    print("fastkde:", *message.split(), file=sys.stderr)
