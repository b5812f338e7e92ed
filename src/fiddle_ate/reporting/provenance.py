"""The source, options and package versions of a fit, and the code that reproduces it."""

import os
import platform
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.io.output.files import encode_input_name, hash_path
from fiddle_ate.messages import reporting as messages
from fiddle_ate.options.fitting import RoleOptions, RuntimeOptions
from fiddle_ate.options.flags import AUTO
from fiddle_ate.reporting.learner_digest import MEMORY_ADDRESS, hash_learner
from fiddle_ate.reporting.option_values import ArgumentPlaceholder, OptionPairs, freeze_value
lazy from fiddle_ate.reporting.command_line import FLAGS

LEARNER_DIGEST = "learner_digest"  # recorded among the options, though `estimate` does not take it
MAX_RECORDED_NAMES = 100  # a longer list of distinct strings may hold an identifier for each row
_RECORDED_PACKAGES = ("fiddle_ate", "numpy", "scipy", "numba", "polars", "sklearn")
_REPORT_FILE_NAME = "report.html"


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The value of `Fit.provenance`.

    Attributes
    ----------
    source
        The name of the data file without its directory, or the type of the data in memory.
    path_digest
        A digest of the file's path; empty for data in memory.
    options
        The (name, value) pairs of the call of `estimate`.
    versions
        The (package, version) pairs.
    created
        The time of the fit, in UTC.
    n_jobs
        The number of threads, which later analyses use too.
    """

    source: str
    path_digest: str
    options: OptionPairs
    versions: tuple[tuple[str, str], ...]
    created: str
    n_jobs: int | None = None

    @classmethod
    def from_call(cls, data: Any, options: Mapping[str, Any]) -> Provenance:
        """Record a call of `estimate`, keeping no reference to any of its data."""
        is_path = isinstance(data, str | os.PathLike)
        imported_packages = [name for name in _RECORDED_PACKAGES if name in sys.modules]
        versions = [(name, str(sys.modules[name].__version__)) for name in imported_packages]
        recorded_options = [
            (name, _record_value(name, value))
            for name, value in options.items()
            if name not in RuntimeOptions.list_names()
        ]
        if not isinstance(options.get("learner", AUTO), str):
            recorded_options.append((LEARNER_DIGEST, hash_learner(options["learner"])))
        return cls(
            source=os.path.basename(os.path.normpath(data)) if is_path else type(data).__name__,
            path_digest=hash_path(data) if is_path else "",
            options=tuple(recorded_options),
            versions=(("python", platform.python_version()), *versions),
            created=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
            n_jobs=options.get("n_jobs"),
        )

    def list_protected_paths(self, *other_inputs: Any) -> tuple[str, ...]:
        """Identify the files that no output may replace: the data, and the paths among `other_inputs`."""
        paths = [value for value in other_inputs if isinstance(value, str | os.PathLike)]
        data_paths = (self.path_digest, encode_input_name(self.source)) if self.path_digest else ()
        return (*data_paths, *map(hash_path, paths))

    def check_learner(self, learner: Any) -> None:
        """Raise InputError unless the estimators in `learner` have the parameters of those of the fit."""
        options = dict(self.options)
        recorded_text = _normalize_repr(options.get("learner"))
        if LEARNER_DIGEST in options:
            is_same_learner = hash_learner(learner) == options[LEARNER_DIGEST]
        elif "..." in recorded_text:
            raise InputError(messages.recorded_learner_abbreviated())
        else:
            is_same_learner = _normalize_repr(learner) == recorded_text
        if not is_same_learner:
            raise InputError(messages.learner_parameters_differ(recorded=recorded_text))

    def format_call(self, report_options: OptionPairs = ()) -> str:
        """Return the Python program that repeats the fit and writes its report under `report_options`."""
        data = repr(self.source) if self.path_digest else "data"
        fit_arguments = "".join(f"    {argument},\n" for argument in (data, *_format_keywords(self.options)))
        report_arguments = [repr(_REPORT_FILE_NAME), *_format_keywords(report_options)]
        if any(FLAGS[name].needs_data for name, _ in _select_explicit_options(report_options)):
            report_arguments.append(f"data={data}")
        return (
            f"import fiddle_ate as fa\n\nfit = fa.estimate(\n{fit_arguments})\n"
            f"fit.report({', '.join(report_arguments)})"
        )

    def format_command(self, report_options: OptionPairs = ()) -> str | None:
        """Return the equivalent shell command, or None if the data or an option was an object in memory."""
        options = _select_explicit_options((*self.options, *report_options, ("report", _REPORT_FILE_NAME)))
        if not self.path_digest or any(isinstance(value, ArgumentPlaceholder) for _, value in options):
            return None
        lines = [["fiddle", "estimate", self.source]]
        for name, value in options:
            lines += FLAGS[name].format_arguments(value)
        return " \\\n  ".join(map(shlex.join, lines))


def _record_value(name: str, value: Any) -> Any:
    if name == "learner" and not isinstance(value, str):
        return ArgumentPlaceholder(" ".join(repr(value).split()))
    if name in RoleOptions.list_names() and not (value is None or np.isscalar(value) or _is_name_list(value)):
        return ArgumentPlaceholder(name)
    return freeze_value(value)


def _normalize_repr(learner: Any) -> str:
    """Return the repr of a pair of estimators, without its brackets, line breaks and memory addresses."""
    text = MEMORY_ADDRESS.sub("", " ".join(repr(learner).split()))
    return text[1:-1] if text.startswith(("(", "[")) else text


def _is_name_list(value: Any) -> bool:
    """Distinguish column names, which are distinct, from the labels of arms, events or clusters."""
    is_string_list = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return is_string_list and len(set(value)) == len(value) <= MAX_RECORDED_NAMES


def _select_explicit_options(options: OptionPairs) -> OptionPairs:
    """Drop the options that are unset, switched off or automatic. Numeric defaults, such as a seed, stay."""
    return tuple(
        (name, value)
        for name, value in options
        if name in FLAGS
        and value is not None
        and (value != () or name == "always_adjust")  # an empty list overrides its default
        and not (value == FLAGS[name].default == AUTO)
        and not (FLAGS[name].value_type is bool and not value)
    )


def _format_keywords(options: OptionPairs) -> list[str]:
    return [f"{name}={_format_literal(value)}" for name, value in _select_explicit_options(options)]


def _format_literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return repr(dict(value))
    return repr(list(value) if isinstance(value, tuple) else value)
