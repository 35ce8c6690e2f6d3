"""How soon the labelling page shows a patch sharply on the largest slide, and the server's peak memory.

    python benchmarks/tissue.py FOLDER

The slide is that of patches.py, and is kept in FOLDER. The shipped model loads and reads the patches meanwhile, as
it does by default. It needs Playwright, Chromium and Linux.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from labelling import QUIET
from patches import drawn
from playwright.sync_api import Page, sync_playwright

from skincaption import extract_patches

# Seconds from moving by some patches until every tile in view has been drawn at full resolution.
MOVE = """async (count) => {
  const [start, frame] = [performance.now(), () => new Promise(requestAnimationFrame)];
  choose(patches[(editor.patch.number + count) % patches.length]);
  for (let frames = 0; frames < 2; frames++) await frame();
  while (!tissue.viewer.getFullyLoaded()) await frame();
  await frame();
  return (performance.now() - start) / 1000;
}"""


def moves(page: Page, count: int, times: int) -> pd.Series:
    seconds = []
    for _ in range(times):
        seconds.append(page.evaluate(MOVE, count))
        time.sleep(0.2)
    return pd.Series(seconds).quantile([0.5, 0.95]).set_axis(["median", "95th percentile"])


def main(folder: Path) -> None:
    slide = drawn(folder / "large.tiff", 20_000, (42_000, 70_000))
    with tempfile.TemporaryDirectory() as study, sync_playwright() as playwright:
        extract_patches(slide, study, slide.with_suffix(".geojson"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1366, "height": 650})
        command = [sys.executable, "-m", "skincaption", "label", study, "--no-browser", "--port", "0"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            try:
                page.goto(server.stdout.readline().strip())
                page.wait_for_selector("#tissue.scanned")
                table = {"next patch, while the model reads": moves(page, 1, 40)}
                page.wait_for_selector('#learning:text-is("The model\'s own")', timeout=240_000)
                table |= {
                    "next patch (target: under 0.3)": moves(page, 1, 40),
                    "a far patch": moves(page, 17, 20),
                }
                status = Path(f"/proc/{server.pid}/status").read_text()
            finally:
                server.kill()
    print(pd.DataFrame(table).T.round(3).to_string())
    print(
        f"server's peak memory, GB (target: under 1): {int(status.split('VmHWM:')[1].split()[0]) * 1024 / 1e9:.2f}"
    )
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
