"""The `fastkde` command."""

import os
import sys
import warnings
from collections.abc import Sequence

import duckdb

from fastkde.cli._parser import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Every failure that a user can cause ends in one line and a non-zero status."""
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            options.run(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError, duckdb.Error) as error:
        _say(f"error: {error or type(error).__name__}")
        return 1
    for note in options.notes:  # only now, so that an error stands alone
        _say(note)
    return 0


def _say(message: str) -> None:
    print("fastkde:", *message.split(), file=sys.stderr)
