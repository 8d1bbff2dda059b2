"""The command line's grammar and help."""

from argparse import (
    Action,
    ArgumentParser,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
    _MutuallyExclusiveGroup,
)
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from fastkde._bandwidth import RULES, SELECTORS
from fastkde._model.kernels import ALIASES
from fastkde._model.profiles import PROFILES
from fastkde.cli import _commands, _values

_GRID_SIZE = 256


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastkde: error: {message}. See {self.prog} --help.\n")


class _Version(Action):
    """Unlike argparse's own, it looks the version up only when asked."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> NoReturn:
        _commands.print_version()
        parser.exit()


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a text, Parquet or .npy file with one sample per row; a folder of Parquet files; "
        "- for text on standard input; or a model from fastkde fit",
    )
    parser.add_argument(
        "--columns",
        type=_values.names,
        metavar="A,B",
        help="names or positions from 0 (default: the numeric columns)",
    )
    parser.add_argument("--weights", metavar="COLUMN", help="the column of importance weights")
    parser.add_argument("--counts", metavar="COLUMN", help="how many times each row was observed")
    parser.add_argument(
        "--dropna", action="store_true", default=None, help="leave out rows with a missing value"
    )
    _add_text_options(parser)


def _add_text_options(parser: ArgumentParser) -> None:
    text = parser.add_argument_group("text files, where the file leaves doubt")
    text.add_argument(
        "--delimiter",
        type=_values.delimiter,
        metavar="CHARACTER",
        help="between fields; ' ' is any run of spaces",
    )
    text.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,"
    )
    text.add_argument(
        "--header", action=BooleanOptionalAction, help="whether the first row holds names"
    )
    text.add_argument(
        "--comments",
        action=BooleanOptionalAction,
        help="whether every line that starts with # is a comment, or none is",
    )
    text.add_argument(
        "--skip",
        type=_values.line_count,
        default=0,
        metavar="N",
        help="ignore the first N lines of DATA",
    )
    text.add_argument(
        "--date-format",
        metavar="FORMAT",
        help="for dates that do not start with the year, such as %%d/%%m/%%Y",
    )
    text.add_argument(
        "--encoding",
        type=_values.encoding,
        default="utf-8",
        metavar="NAME",
        help="any that Python knows (default: utf-8)",
    )


def _add_estimate(parser: ArgumentParser) -> None:
    rules = ", ".join([*RULES, *SELECTORS])
    parser.add_argument(
        "--kernel",
        choices=[*PROFILES, *ALIASES],
        metavar="NAME",
        help=f"{', '.join(PROFILES)} (default: gaussian)",
    )
    parser.add_argument(
        "--bandwidth",
        type=_values.bandwidth,
        help=f'{rules}; or h, "h1,h2", or "H11,H12;H21,H22"; a duration such as 3d or 90min '
        "for a column of times (default: auto)",
    )
    parser.add_argument(
        "--form",
        choices=["full", "diagonal", "scalar"],
        help="the shape of a rule's H (default: the rule's own choice)",
    )
    parser.add_argument(
        "--bounds",
        type=_values.intervals,
        metavar="LOW:HIGH,...",
        help="for each column, or as NAME=LOW:HIGH; leave an open end empty",
    )
    parser.add_argument(
        "--periodic",
        type=_values.names,
        metavar="A,B",
        help="columns whose bounds wrap around",
    )
    parser.add_argument(
        "--log-axes", type=_values.names, metavar="A,B", help="columns to smooth in log space"
    )
    parser.add_argument("--adjust", type=float, metavar="FACTOR", help="on the kernel's width")
    parser.add_argument(
        "--adaptive", action="store_true", default=None, help="widen kernels where data are sparse"
    )
    parser.add_argument(
        "--n-eff",
        type=_values.effective_size,
        metavar="N",
        help="the effective number of samples, or 'chain' to find it from the rows' order",
    )
    parser.add_argument("--rtol", type=float, help="the relative error allowed (default: 1e-6)")


def _add_groups(parser: ArgumentParser) -> None:
    parser.add_argument("--by", metavar="COLUMN", help="one estimate for each label in this column")


def _add_debias(parser: ArgumentParser) -> None:
    parser.add_argument("--debias", action="store_true", help="refit the kernels for less bias")


def _add_points(parser: ArgumentParser | _MutuallyExclusiveGroup) -> None:
    parser.add_argument(
        "--at",
        metavar="POINTS",
        help="a file of points with the data's columns (default: the samples)",
    )


def _add_points_or_leave_out(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    _add_points(either)
    either.add_argument(
        "--loo", action="store_true", help="score each sample by the others, to find outliers"
    )


def _add_model_file(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", required=True, help="the file to write")


def _add_backend(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", choices=["auto", "numpy", "numba", "cupy"])


def _add_table(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help=".csv, .tsv, .parquet or .npy (default: CSV on standard output)",
    )
    parser.add_argument(
        "--log", action="store_true", help="write log_density, which stays finite far in the tails"
    )


def _add_grid(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=_values.sizes,
        default=_GRID_SIZE,
        metavar="N[,N]",
        help=f"nodes along each axis (default: {_GRID_SIZE})",
    )
    parser.add_argument(
        "--extent",
        type=_values.intervals,
        metavar="LOW:HIGH,...",
        help="the first and last nodes (default: around the data)",
    )


def _add_picture(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="a picture: .png, .pdf, .svg, ..."
    )
    parser.add_argument(
        "--kind",
        choices=["curve", "contours", "scatter", "corner"],
        help="(default: by the number of columns)",
    )
    parser.add_argument(
        "--log", action="store_true", help="a logarithmic density scale, for a curve or a scatter"
    )


class _Command(NamedTuple):
    run: Callable[[Namespace], None]
    option_groups: list[Callable[[ArgumentParser], None]]
    examples: list[str]


_ESTIMATE = [_add_data, _add_estimate, _add_backend]
_COMMANDS = {
    "eval": _Command(
        run=_commands.evaluate,
        option_groups=[*_ESTIMATE, _add_groups, _add_debias, _add_points_or_leave_out, _add_table],
        examples=[
            "data.csv",
            "data.csv --columns x,y --at points.csv --log -o scores.parquet",
            "data.csv --by species --dropna --loo --log",
        ],
    ),
    "grid": _Command(
        run=_commands.grid,
        option_groups=[*_ESTIMATE, _add_groups, _add_debias, _add_table, _add_grid],
        examples=["data.csv --size 512", "data.csv --columns age --bounds 0: --extent 0:100"],
    ),
    "plot": _Command(
        run=_commands.plot,
        option_groups=[*_ESTIMATE, _add_groups, _add_debias, _add_picture],
        examples=["data.csv -o density.png", "data.csv --columns x,y --by species -o groups.pdf"],
    ),
    "fit": _Command(
        run=_commands.fit,
        option_groups=[*_ESTIMATE, _add_debias, _add_model_file],
        examples=["data.csv --columns x,y --debias -o model.fastkde"],
    ),
    "bandwidth": _Command(
        run=_commands.bandwidth,
        option_groups=[*_ESTIMATE, _add_groups],
        examples=["data.csv --bandwidth plugin", "data.csv --bandwidth mlcv --form scalar"],
    ),
    "info": _Command(run=_commands.info, option_groups=[], examples=[""]),
    "compare": _Command(
        run=_commands.compare,
        option_groups=[_add_data, _add_estimate, _add_points],
        examples=["data.parquet --at points.parquet"],
    ),
}


def parse(arguments: Sequence[str]) -> Namespace:
    """The options, with the command as `run`, and `notes` for it to add its remarks to."""
    parser = _Parser(
        prog="fastkde",
        description="Kernel density estimation, fast and accurate in the tails.",
        epilog=_epilog(
            ["eval data.csv -o density.csv", "plot data.csv -o density.png", "eval --help"]
        ),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.run.__doc__,
            description=command.run.__doc__,
            epilog=_epilog([f"{name} {example}" for example in command.examples]),
            formatter_class=RawDescriptionHelpFormatter,
        )
        for add_options in command.option_groups:
            add_options(subparser)
        subparser.set_defaults(run=command.run, notes=[], by=None, backend=None)
    return parser.parse_args(_with_intervals_attached(arguments))


def _epilog(examples: list[str]) -> str:
    return "examples:\n" + "\n".join(f"  fastkde {example}" for example in examples)


def _with_intervals_attached(arguments: Sequence[str]) -> list[str]:
    """An interval such as -1:1 would otherwise be taken for an option."""
    attached: list[str] = []
    for argument in arguments:
        if attached and attached[-1] in ("--bounds", "--extent"):
            attached[-1] += f"={argument}"
        else:
            attached.append(argument)
    return attached
