"""Runs each page's code blocks in order, among small files of the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import skincaption as sc
from skincaption.settings.config import resolve_settings
from skincaption.settings.schema import read_toml
from skincaption.store import locations
from skincaption.store.bundle import read_bundle
from skincaption.synthetic import SyntheticSection, draw_patch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("data_specs/*.md"))]
# A block after such a comment is left out. It says why.
BLOCK = re.compile(r"(<!-- not run: .* -->\n)?```(\w+)\n((?s:.*?))```")
# Pages share one folder, so a command that two of them give runs once.
SUCCEEDED = set()


@pytest.fixture(scope="module")
def desk(tmp_path_factory, micro_manifest, micro_run):
    folder = shutil.copytree(micro_manifest.parent, tmp_path_factory.mktemp("docs") / "desk")
    # An importer would find two images of each name.
    shutil.move(folder / "masks", folder.parent)
    (folder / "manifest.csv").write_text(micro_manifest.read_text().replace("masks/", "../masks/"))
    shutil.copytree(micro_run, folder / "run")
    for name, seed in {"case": 0, "b": 3, "c": 5, "d": 7}.items():
        SyntheticSection(seed, length_um=1200, mpp=2).write(folder / f"{name}.svs")
    Image.fromarray((section := SyntheticSection(length_um=900, mpp=0.5)).paint(0, 0, *section.size)).save(
        folder / "photo.jpg"
    )
    for seed, name in enumerate(("patch", "other")):
        Image.fromarray(draw_patch(seed).image).save(folder / f"{name}.png")
    for name in ("inked", "clean"):
        (folder / name).mkdir()
        for seed in range(4):
            Image.fromarray(draw_patch((seed, ord(name[0])), 16).image).save(folder / name / f"{seed}.png")

    rows = pd.read_csv(micro_manifest)
    lines = [
        f"{Path(image).stem}\t{caption}\n"
        for image, caption in zip(rows["image"], rows["caption"], strict=True)
    ]
    for name, part in {"captions": lines, "train": lines[:40], "test": lines[40:]}.items():
        (folder / f"{name}.txt").write_text("".join(part))
    (folder / "captions").mkdir()
    (folder / "captions/synthetic.txt").write_text(f"00001: {rows['caption'][1]}\n")
    return folder


@pytest.fixture
def shrunk(monkeypatch, micro_run, micro_as_shipped):
    """Whatever a page trains is as small as the micro run, and that stands in for the shipped model."""

    def resolve(preset, config=None, seed=None):
        encoder = resolve_settings(preset, config, seed).encoder
        return read_bundle(micro_run / "model").settings.model_copy(update={"encoder": encoder})

    monkeypatch.setattr("skincaption.run.request.resolve_settings", resolve)


def type_captions():
    """What a reader does in a spreadsheet between two commands."""
    if (manifest := Path("patches/manifest.csv")).exists():
        rows = pd.read_csv(manifest)
        rows.assign(caption=[draw_patch(row, 16).caption for row in rows.index]).to_csv(manifest, index=False)


def run_commands(text, cli):
    for line in text.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program == "skincaption", line
        expanded = [name for word in words for name in (sorted(Path().glob(word)) if "*" in word else [word])]
        if (command := shlex.join(words)) not in SUCCEEDED:
            assert cli(*expanded)[0] == 0, line
            SUCCEEDED.add(command)
        type_captions()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.stem
)
def test_the_code_blocks_run(page, desk, shrunk, cli, monkeypatch, request):
    monkeypatch.chdir(desk)
    if (
        "tuned/model" in page.read_text()
        and "--out tuned" not in page.read_text()
        and not Path("tuned").exists()
    ):
        shutil.copytree("run/model", "tuned/model")  # the page goes on from the README
        request.addfinalizer(lambda: shutil.rmtree(desk / "tuned"))
    names = {}
    for excuse, language, text in BLOCK.findall(page.read_text()):
        if excuse:
            continue
        Path("block").write_text(text)
        if language == "sh":
            run_commands(text, cli)
        elif language == "python":
            exec(text, names)
        elif language == "csv":
            Path("patches").mkdir(exist_ok=True)
            for image in pd.read_csv("block")["image"]:
                Image.fromarray(draw_patch(len(list(Path("patches").iterdir())), 16).image).save(image)
            assert sc.check(Path("block").rename("block.csv")).loc["all", "images"].sum() == text.count(
                ".png"
            )
        else:
            assert language == "toml"
            sc.Vocabulary.load("block") if "layers" in read_toml(Path("block")) else resolve_settings(
                "small", "block"
            )


@pytest.mark.parametrize("page", [*PAGES, locations.SHIPPED / "README.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
