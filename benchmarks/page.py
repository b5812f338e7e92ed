"""The benchmark page: one marked section per part, each of which can be replaced independently."""

import os
import platform
import re
import shutil
from datetime import UTC, datetime
from importlib.metadata import version

import psutil
from threadpoolctl import threadpool_info

from benchmarks.common import WORK_DIRECTORY
from benchmarks.trials import get_budget_multiplier, write_atomically

TITLES = {
    "accuracy": "Accuracy on many designs",
    "remainder": "Coverage on random studies",
    "coverage": "Coverage of the intervals",
    "speed": "Speed",
    "peer_speed": "Speed compared with the peers",
    "simulation": "The authors' simulation",
    "cifar": "The authors' CIFAR-10 study",
    "surgery": "The authors' five-arm comparison",
    "regression": "FAST-NN as a regression method",
    "registry": "A registry of five arms in one call",
    "heterogeneity": "Heterogeneous effects",
    "sensitivity": "Sensitivity to hidden confounding",
    "reading": "Reading files",
    "report": "The report",
    "scale": "Large inputs",
}
"""The parts, each a module of this package with `main(quick) -> str`, in the order of the page."""

INTRODUCTION = """\
# Benchmarks

One command writes this page and its figures. From a checkout, with the package installed:

```sh
pip install --group peers            # pip 25.1 or later; GANITE depends on PyTorch
python -m benchmarks --quick         # small sizes and few draws; writes to benchmarks/.work/quick
python -m benchmarks                 # the full size; writes this page
python -m benchmarks --fresh ours simulation   # one part again, keeping the peers' draws
```

Finished parts and draws are kept in `benchmarks/.work`, so an interrupted run resumes. `--effort 10` gives
the comparisons with the peers ten times the time, and so more draws. Public data sets are not shipped: set
`FIDDLE_DATA` to the directory that holds them. A part that lacks its data is skipped and keeps its section.

Times come from shared virtual machines, and the same code can take 50% longer under load. Compare
times within a section, not between sections. A section that names Python 3.11 measures version 0.1.0,
whose default learner had no [remainder](method.md#the-remainder) and was faster, and whose
`FASTRegressor` was less accurate for a linear outcome.
"""


def get_output_directory(quick):
    return WORK_DIRECTORY / ("quick" if quick else "full")


def describe_hardware():
    import scipy.linalg  # noqa: F401  (loads the BLAS)

    architectures = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "scikit-learn"))
    return (
        f"{os.cpu_count()} cores of {_get_processor_name()}, {psutil.virtual_memory().total / 2**30:.0f} "
        f"GiB, "
        f"{platform.system()}; Python {platform.python_version()}, {libraries}"
        + "".join(f", OpenBLAS for {architecture}" for architecture in sorted(architectures))
    )


def _get_processor_name():
    try:
        with open("/proc/cpuinfo") as lines:
            return next(line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    except OSError, StopIteration:
        return platform.processor() or platform.machine()


def format_section(part, quick, body):
    effort_option = f"--effort {get_budget_multiplier():g} " if get_budget_multiplier() != 1 else ""
    command = f"python -m benchmarks {'--quick ' * quick}{effort_option}{part}"
    return f"`{command}`, on {datetime.now(UTC):%Y-%m-%d}: {describe_hardware()}.\n\n{body.strip()}\n"


def update_page(page_path, part, text, quick):
    """Insert or replace one part's section, and copy its figures to the page's directory."""
    old_text = page_path.read_text(encoding="utf-8") if page_path.exists() else ""
    fragments = re.split(r"^<!-- (\w+) -->\n## .*\n\n", old_text, flags=re.MULTILINE)
    sections = dict(zip(fragments[1::2], fragments[2::2], strict=True)) | {part: text}
    titles = {name: title for name, title in TITLES.items() if name in sections}
    contents = "".join(f"- [{title}](#{_build_anchor(title)})\n" for title in titles.values())
    bodies = (f"<!-- {name} -->\n## {title}\n\n{sections[name].strip()}\n" for name, title in titles.items())
    write_atomically(page_path, "\n".join([INTRODUCTION, contents, *bodies]))
    for name in re.findall(r"\]\((images/[\w.-]+)\)", text):
        source_path = get_output_directory(quick) / name
        destination_path = page_path.parent / name
        if source_path.exists() and source_path.resolve() != destination_path.resolve():
            destination_path.parent.mkdir(exist_ok=True)
            shutil.copyfile(source_path, destination_path)


def _build_anchor(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
