"""The four commands and their help."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fiddle_ate import __version__
from fiddle_ate.cli.streams import write_stdout
lazy from fiddle_ate.cli import actions, options

FLAG_COLUMN_WIDTH = 22
MAX_HELP_WIDTH = 100


def format_examples(*lines: str) -> str:
    return "\n  ".join(["\b\nExamples:", *lines])  # \b keeps the lines as they are


class GroupedHelpCommand(TyperCommand):
    """Plain help with a heading for each group of options. Typer's groups need Rich, which is slower."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            default_title = "Arguments" if parameter.param_type_name == "argument" else "Help"
            if record := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or default_title, []).append(
                    record
                )
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=FLAG_COLUMN_WIDTH)


StudyArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help="A file that --save wrote.", show_default=False)
]
FileArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV, Parquet (file or directory), Feather, Excel, Stata, SAS, SPSS, .npy or sparse .npz.",
        show_default=False,
    ),
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        write_stdout(f"fiddle-ate {__version__}\n")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def run_demo(**values: Any) -> None:
    """Try it on a simulated study with a known effect."""
    actions.run_demo(values)


def run_estimate(data_path: FileArgument, **values: Any) -> None:
    """Fit a study and print the treatment's effect."""
    actions.run_estimate(data_path, values)


def run_show(study_path: StudyArgument, **values: Any) -> None:
    """Run further analyses on a saved study.

    Options add to those that the study was saved with.
    """
    actions.run_show(study_path, values)


def run_predict(study_path: StudyArgument, data_path: FileArgument, **values: Any) -> None:
    """Predict the effect for each row of a new file.

    Covariates are matched by name. The result is the average effect among rows like each one.
    """
    actions.run_predict(study_path, data_path, values)


_COMMANDS: Mapping[str, Callable[..., None]] = frozendict(
    demo=run_demo, estimate=run_estimate, show=run_show, predict=run_predict
)
_EXAMPLES = frozendict(
    demo=format_examples("fiddle demo", "fiddle demo --report demo.html"),
    estimate=format_examples(
        "fiddle estimate data.csv --outcome y --treatment t --covariates 'age,gene_*'",
        "fiddle estimate trial.dta --outcome status --event dead --treatment drug \\",
        "    --control placebo --covariates '*' --exclude id --scale ratio --by sex",
        "fiddle estimate data.parquet --outcome y --treatment t --covariates 'x*' \\",
        "    --report study.html --save study.fiddle",
    ),
    show=format_examples(
        "fiddle show study.fiddle --estimand att --by sex --joint",
        "fiddle show study.fiddle --show balance,sensitivity",
        "fiddle show study.fiddle --tables paper --table-format tex --figures paper",
    ),
    predict=format_examples("fiddle predict study.fiddle new.csv --output effects.csv"),
)


def build_app(arguments: Collection[str]) -> typer.Typer:
    """Build the application. Only a command that `arguments` name gets its flags, which are slow to load."""
    app = typer.Typer(
        help="Estimate what a treatment did, from observational data with few or very many covariates.",
        epilog=format_examples(
            "fiddle demo",
            "fiddle estimate data.csv --outcome y --treatment t --covariates 'age,gene_*'",
            "fiddle estimate --help",
        ),
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": MAX_HELP_WIDTH},
    )
    app.callback()(_parse_global_options)
    for name, command in _COMMANDS.items():
        register_command = app.command(
            name, cls=GroupedHelpCommand, help=command.__doc__, epilog=_EXAMPLES[name]
        )
        register_command(
            options.add_flags(command, options.COMMAND_FLAGS[name]) if name in arguments else lambda: None
        )
    return app
