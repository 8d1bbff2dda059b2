"""The command line's grammar and help."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fastkde._bandwidth import RULES, SELECTORS
from fastkde._model.kernels import ALIASES
from fastkde._model.profiles import PROFILES
from fastkde.cli import _commands

_RULES = ", ".join([*RULES, *SELECTORS])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastkde: error: {message}. See {self.prog} --help.\n")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _bandwidth(text: str) -> Any:
    if text.isalpha():
        return text
    try:
        rows = [[float(entry) for entry in row.split(",")] for row in text.split(";")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f'expected a rule, h, "h1,h2" or "H11,H12;H21,H22"; got {text!r}'
        ) from None
    return rows if len(rows) > 1 else rows[0] if len(rows[0]) > 1 else rows[0][0]


def _intervals(text: str) -> list[list[float | None]]:
    try:
        pairs = [(part.strip() or ":").split(":") for part in text.split(",")]
        return [
            [float(low) if low.strip() else None, float(high) if high.strip() else None]
            for low, high in pairs
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected LOW:HIGH for each column, such as 0:1,0: but got {text!r}"
        ) from None


def _sizes(text: str) -> int | list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(
            f"expected a whole number, or one for each column; got {text!r}"
        )
    sizes = [int(size) for size in text.split(",")]
    return sizes if len(sizes) > 1 else sizes[0]


def _delimiter(text: str) -> str:
    character = text.replace("\\t", "\t")
    if len(character) != 1 or character in '"\r\n':
        raise argparse.ArgumentTypeError(
            f"expected one character, such as ';' or '\\t'; got {text!r}"
        )
    return character


def _line_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number; got {text!r}")
    return int(text)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, UnicodeError):
        raise argparse.ArgumentTypeError(
            f"expected an encoding, such as cp1252 or utf-16; got {name!r}"
        ) from None
    return name


def _data_options() -> _Parser:
    parser = _Parser(add_help=False)
    parser.add_argument(
        "data", metavar="DATA", help="a text, Parquet or .npy file, with one sample per row"
    )
    parser.add_argument(
        "--columns",
        type=_names,
        metavar="A,B",
        help="names or positions from 0 (default: the numeric columns)",
    )
    parser.add_argument("--weights", metavar="COLUMN", help="the column of importance weights")
    parser.add_argument(
        "--kernel",
        default="gaussian",
        choices=[*PROFILES, *ALIASES],
        metavar="NAME",
        help=", ".join(PROFILES),
    )
    text = parser.add_argument_group("text files, where the file leaves doubt")
    text.add_argument(
        "--delimiter",
        type=_delimiter,
        metavar="CHARACTER",
        help="between fields; ' ' is any run of spaces",
    )
    text.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,"
    )
    text.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names"
    )
    text.add_argument(
        "--skip", type=_line_count, default=0, metavar="N", help="ignore the first N lines of DATA"
    )
    text.add_argument(
        "--encoding",
        type=_encoding,
        default="utf-8",
        metavar="NAME",
        help="any that Python knows (default: utf-8)",
    )
    return parser


def _estimate_options() -> _Parser:
    parser = _Parser(add_help=False, parents=[_data_options()])
    parser.add_argument(
        "--bandwidth",
        type=_bandwidth,
        default="scott",
        help=f'{_RULES}; or h, "h1,h2", or "H11,H12;H21,H22" (default: scott)',
    )
    parser.add_argument(
        "--bounds",
        type=_intervals,
        metavar="LOW:HIGH,...",
        help="for each column; leave an open end empty",
    )
    parser.add_argument(
        "--periodic",
        type=_names,
        default=[],
        metavar="A,B",
        help="columns whose bounds wrap around",
    )
    parser.add_argument("--rtol", type=float, help="the relative error allowed (default: 1e-6)")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="fastkde",
        description="Kernel density estimation, fast and accurate in the tails.",
        epilog="examples:\n  fastkde eval data.csv -o density.csv\n"
        "  fastkde plot data.csv -o density.png\n  fastkde eval --help",
        formatter_class=formatter,
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[Any], None], parents: list[_Parser], *examples: str
    ) -> Any:
        epilog = "examples:\n" + "\n".join(f"  fastkde {name} {example}" for example in examples)
        added = subparsers.add_parser(
            name,
            help=run.__doc__,
            description=run.__doc__,
            epilog=epilog,
            parents=parents,
            formatter_class=formatter,
        )
        added.set_defaults(run=run, notes=[])
        return added

    estimate, points, backend, table = (
        _estimate_options(),
        *(_Parser(add_help=False) for _ in range(3)),
    )
    points.add_argument(
        "--at",
        metavar="POINTS",
        help="a file of points with the data's columns (default: the samples)",
    )
    backend.add_argument("--backend", default="auto", choices=["auto", "numpy", "numba", "cupy"])
    table.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help=".csv, .tsv, .parquet or .npy (default: CSV on standard output)",
    )
    table.add_argument(
        "--log", action="store_true", help="write log_density, which stays finite far in the tails"
    )

    command(
        "eval",
        _commands.evaluate,
        [estimate, points, backend, table],
        "data.csv",
        "data.csv --columns x,y --at points.csv --log -o scores.parquet",
    )
    grid = command(
        "grid",
        _commands.grid,
        [estimate, backend, table],
        "data.csv --size 512",
        "data.csv --columns age --bounds 0: --extent 0:100",
    )
    grid.add_argument(
        "--size",
        type=_sizes,
        default=256,
        metavar="N[,N]",
        help="nodes along each axis (default: 256)",
    )
    grid.add_argument(
        "--extent",
        type=_intervals,
        metavar="LOW:HIGH,...",
        help="the first and last nodes (default: around the data)",
    )
    plot = command(
        "plot",
        _commands.plot,
        [estimate, backend],
        "data.csv -o density.png",
        "data.csv --columns x,y --kind scatter -o dots.pdf",
    )
    plot.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="a picture: .png, .pdf, .svg, ..."
    )
    plot.add_argument(
        "--kind",
        choices=["curve", "contours", "scatter", "corner"],
        help="(default: by the number of columns)",
    )
    plot.add_argument(
        "--log", action="store_true", help="a logarithmic density scale, for a curve or a scatter"
    )
    bandwidth = command(
        "bandwidth",
        _commands.bandwidth,
        [estimate, backend],
        "data.csv --bandwidth plugin",
        "data.csv --bandwidth mlcv --form scalar",
    )
    bandwidth.add_argument("--form", default="full", choices=["full", "diagonal", "scalar"])
    command("info", _commands.info, [], "")
    command("compare", _commands.compare, [estimate, points], "data.parquet --at points.parquet")

    # A value such as -1:1 would otherwise be taken for an option.
    joined: list[str] = []
    for argument in arguments:
        if joined[-1:] in (["--bounds"], ["--extent"]):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return parser.parse_args(joined)
