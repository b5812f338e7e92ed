"""Generate report.png from the tutorial's study: PYTHONPATH=tests python docs/images/report.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

from browser import chromium, visit
from causaldata import nhefs

import fiddle_ate as fa

COVARIATES = ["sex", "race", "age", "wt71", "smokeintensity", "smokeyrs", "education", "exercise", "active"]
# Reduces the page to the headline result and one row of three figures.
EXCERPT_SCRIPT = """() => {
  const row = document.createElement("div");
  row.style = "display: flex; gap: 1rem; margin-top: 1.5rem; align-items: start";
  for (const id of ["overlap", "balance", "sensitivity"]) {
    const cell = row.appendChild(document.createElement("div"));
    cell.style = "flex: 1";
    cell.innerHTML = `<b>${document.querySelector(`#${id} h2`).textContent}</b>`;
    cell.append(document.querySelector(`#${id} svg`));
  }
  document.body.replaceChildren(document.querySelector("header"), document.querySelector("#answer"), row);
  document.body.style = "max-width: none; padding: 2rem";
}"""

if __name__ == "__main__":
    data = nhefs.load_pandas().data
    data = data.assign(smoking=data["qsmk"].map({0: "continued", 1: "quit"}), kg_gained=data["wt82_71"])
    fit = fa.estimate(data, "kg_gained", "smoking", COVARIATES, control="continued")
    with TemporaryDirectory() as output_directory, chromium() as browser:
        path = fit.report(
            Path(output_directory, "report.html"), title="Quitting smoking and weight gain (NHEFS)"
        )
        page, _ = visit(browser, path, 1200)
        page.evaluate(EXCERPT_SCRIPT)
        page.locator("body").screenshot(path=Path(__file__).with_suffix(".png"))
