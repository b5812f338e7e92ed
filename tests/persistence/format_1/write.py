"""How the files beside this one were made. Once format 1 is released they must stay as they are.

PYTHONPATH=tests python tests/output/format_1/write.py
"""

import json
from pathlib import Path

from clinic import FULL, clinic

import fiddle_ate as fa

if __name__ == "__main__":
    here, data = Path(__file__).parent, clinic(400)
    fit = fa.estimate(data, **FULL | {"outcome": "later", "event": None})
    question = {"benchmarks": ["age"], "on": ["sex"], "curves": ["age"], "data": data}
    fit.save(here / "rows.fiddle", **question)
    fit.save(here / "summaries.fiddle", rows=False, **question)
    clinic(5, seed=1).write_csv(here / "new.csv", float_precision=3)
    expected = {name: fit.effects()[name].tolist() for name in ("contrast", "estimate", "std_error")}
    expected["predicted"] = fit.predict_effect(here / "new.csv").tolist()
    (here / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
