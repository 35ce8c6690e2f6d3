"""How quickly the labelling page opens and answers, with 5,000 patches and with 100.

    python benchmarks/labelling.py

All patches are of one slide, which is the page's worst case, and half have captions. The shipped model loads
and reads them meanwhile. It needs Playwright and Chromium.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from playwright.sync_api import Browser, sync_playwright

from skincaption.synthetic import write_patches

SIZES = (100, 5000)
KEYS = ["1", "a", "z", "Enter", "Space", "q", "s", "-", "Control+z", "ArrowRight"] * 10
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# From each key until the frame that shows its effect has been painted.
STOPWATCH = """
window.delays = [];
addEventListener("keydown", (event) => event.key !== "Control" &&
  requestAnimationFrame(() => setTimeout(() => delays.push((performance.now() - event.timeStamp) / 1000))));
"""


def folder_of(count: int, samples: Path) -> Path:
    folder, drawn = samples.parent / str(count), pd.read_csv(samples)
    rows = drawn.sample(count, replace=True, random_state=0, ignore_index=True)
    folder.mkdir()
    for number, image in enumerate(rows["image"]):
        (folder / f"{number}.png").hardlink_to(samples.parent / image)
    columns = {"image": [f"{number}.png" for number in rows.index], "slide": "long", "line": 1}
    columns |= {"caption": rows["caption"].where(rows.index >= count / 2, ""), "field_um": 321.5}
    columns |= {"position_um": 107 * rows.index, "x": 85 * (rows.index % 200), "y": 600 * (rows.index // 200)}
    pd.DataFrame(columns).to_csv(folder / "manifest.csv", index=False)
    return folder


def measure(browser: Browser, folder: Path) -> dict[str, float]:
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    command = [sys.executable, "-m", "skincaption", "label", str(folder), "--no-browser", "--port", "0"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            printed = time.perf_counter()
            page.goto(address)
            page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
            opened = time.perf_counter()
            page.evaluate(STOPWATCH)
            page.wait_for_selector("#learning:has-text('Learnt')", timeout=180_000)
            for key in KEYS:
                page.keyboard.press(key)
                time.sleep(0.15)
            page.wait_for_selector("#saved:text-is('Saved')")
            page.keyboard.press("g")
            pressed = time.perf_counter()
            page.evaluate("new Promise(requestAnimationFrame)")
            page.wait_for_selector("#saved:text-is('Saved')")
            saved, delays = time.perf_counter(), page.evaluate("delays")
        finally:
            page.close()
            server.kill()
    return {
        "command to address": printed - start,
        "address to page with pictures": opened - printed,
        "both (target: under 3)": opened - start,
        "key to paint, median (target: under 0.1)": statistics.median(delays),
        "key to paint, 95th percentile": statistics.quantiles(delays, n=20)[-1],
        "key to saved": saved - pressed,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        samples = write_patches(Path(scratch), 20, size=256)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        table = pd.DataFrame({size: measure(browser, folder_of(size, samples)) for size in SIZES})
    print("Seconds, by the number of patches")
    print(table.assign(ratio=table[SIZES[1]] / table[SIZES[0]]).round(3).to_string())


if __name__ == "__main__":
    main()
