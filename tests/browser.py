"""Open a report in headless Chromium and list its rendering errors."""

import os
import shutil
from contextlib import contextmanager

CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
DESKTOP_WIDTH = 1100
PHONE_WIDTH = 375
LAYOUT_CHECK_SCRIPT = """() => {
  const errors = [];
  if (document.documentElement.scrollWidth > innerWidth) errors.push("the page overflows horizontally");
  for (const section of document.querySelectorAll("section"))
    if (!section.querySelector("p, li, td, pre")) errors.push(`empty section: ${section.id}`);
  for (const svg of document.querySelectorAll("svg")) {
    const name = svg.getAttribute("aria-label");
    const frame = svg.getBoundingClientRect();
    if (!svg.querySelector("[clip-path]")) errors.push(`${name}: nothing is drawn`);
    const labels = [...svg.querySelectorAll("text")].map(t => [t.textContent, t.getBoundingClientRect()]);
    labels.forEach(([text, a], i) => {
      if (a.left < frame.left - 1 || a.right > frame.right + 1 ||
          a.top < frame.top - 1 || a.bottom > frame.bottom + 1)
        errors.push(`${name}: ${text} is cut off`);
      for (const [other, b] of labels.slice(0, i))
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
            Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2)
          errors.push(`${name}: ${text} overlaps ${other}`);
    });
  }
  return errors;
}"""


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


def collect_page_errors(browser, path, width):
    """Return the console messages, script errors, network requests and layout errors of the page."""
    page = browser.new_page(viewport={"width": width, "height": 800})
    errors = []
    address = path.resolve().as_uri()
    page.on("console", lambda message: errors.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: errors.append(f"error: {error}"))
    page.on("request", lambda request: request.url == address or errors.append(f"request: {request.url}"))
    page.goto(address)
    return errors + page.evaluate(LAYOUT_CHECK_SCRIPT)
