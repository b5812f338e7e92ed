"""Write two fixtures: summaries whose saved question trims, and the rows of a shuffled pandas frame.

Only commit 561d4ea can run this program, and its output must never be regenerated:

PYTHONPATH=src:tests python write_narrowed.py OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

from clinic import clinic

import fiddle_ate as fa

if __name__ == "__main__":
    data = clinic(400).to_pandas().sample(frac=1, random_state=0)
    fit = fa.estimate(
        data, "score", "arm", ["age", "sex"], control="placebo", learner="fast-nn", folds=3, repeats=1
    )
    fit.save(Path(sys.argv[1], "narrowed_summaries.fiddle"), rows=False, trim=0.15, pairs=True)
    fit.save(Path(sys.argv[1], "shuffled_rows.fiddle"))
