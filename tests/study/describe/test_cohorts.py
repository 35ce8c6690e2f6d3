import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import skincaption as sc
from skincaption.data.sheet import editing
from skincaption.slides import PatchSettings
from skincaption.study.describe import page, readings
from skincaption.synthetic import SyntheticSection

FIXTURES = Path(__file__).parents[2] / "fixtures"
MICRO = FIXTURES / "format_1/run/model"
TABLES = ("manifest.csv", "summary.csv", "slides.csv", "patients.csv", "dropped.csv", "patches.geojson")
ODD = "b #1 <i>%20"


@pytest.fixture(scope="module")
def micro():
    return sc.load(MICRO)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for seed, name in enumerate(("a", ODD)):
        SyntheticSection(seed, length_um=900, mpp=2).write(folder / f"{name}.tiff")
    text = (
        f"slide,patient,mpp,epidermis,site\na.tiff,P1,,a.geojson,arm\n{ODD}.tiff,=P2,2.5,{ODD}.geojson,leg\n"
    )
    (folder / "slides.csv").write_text(text)
    return folder / "slides.csv"


@pytest.fixture(scope="module")
def done(table, micro):
    sc.describe(table, table.parent / "done", model=micro, edits=False)
    return table.parent / "done"


@pytest.fixture
def again(done, tmp_path):
    return shutil.copytree(done, tmp_path / "again")


@pytest.fixture
def read(monkeypatch):
    names, read_patches = [], readings.read_patches

    def counting(model, paths, *rest):
        names.append(paths[0].name[0])
        return read_patches(model, paths, *rest)

    monkeypatch.setattr(readings, "read_patches", counting)
    return names


def contents(folder, names=TABLES):
    return {name: (folder / name).read_text("utf-8") for name in names}


def test_each_slide_has_its_own_patient_scale_and_columns(done):
    slides, manifest = pd.read_csv(done / "slides.csv"), pd.read_csv(done / "manifest.csv")
    assert slides[["slide", "patient", "site"]].to_numpy().tolist() == [
        ["a", "P1", "arm"],
        [ODD, "'=P2", "leg"],
    ]
    assert list(slides["length_mm"]) == pytest.approx([0.9, 0.9 * 2.5 / 2], rel=0.1)
    assert list(slides["patches"]) == list(manifest.groupby("patient", sort=False).size())
    assert len(json.loads((done / "patches.geojson").read_text())["features"]) == len(manifest)
    assert '"edits":"data:' not in (done / "report.html").read_text("utf-8")


def test_a_rerun_skips_finished_slides_and_takes_up_a_changed_table(table, done, again, micro, read):
    sc.describe(table, again, model=MICRO, edits=False)
    assert contents(again) == contents(done) and read == []
    (changed := table.with_name("changed.csv")).write_text(table.read_text().replace("=P2", "P1"))
    (again / "reports/a.html").unlink()
    sc.describe(changed, again, model=micro, edits=False)
    assert read == [] and (again / "reports/a.html").exists()
    assert list(pd.read_csv(again / "patients.csv")["slides"]) == [2]


def test_other_weights_are_not_taken_for_finished_work(table, again, read):
    model = sc.load(MICRO)
    model.captioner.to_logits.bias.assign_add(model.captioner.to_logits.bias * 0 + 1)
    sc.describe(table, again, model=model, edits=False)
    assert read == ["a", "b"]


def test_the_users_tables_are_never_replaced(table, done, again, micro):
    with pytest.raises(sc.InputError, match=r"slides\.csv would be replaced"):
        sc.describe(table, table.parent, model=micro)
    (again / "patients.csv").write_text("Mine")
    sc.describe(again, edits=False)
    assert contents(again) == contents(done)
    assert [path.read_text() for path in again.glob("*.earlier-*")] == ["Mine"]


def test_a_large_cohort_gets_an_index_that_names_a_bad_slide(table, again, micro, monkeypatch, browse):
    monkeypatch.setattr(page, "_MOST_SLIDES", 1)
    (longer := table.with_name("longer.csv")).write_text(table.read_text() + "absent.svs,P3,,,\n")
    with pytest.raises(sc.InputError, match=r"(?s)1 of 3 slides.*absent\.svs"):
        sc.describe(longer, again, model=micro, edits=False)
    index = browse((again / "report.html").as_uri())
    assert index.locator("tbody th").all_inner_texts() == ["a", ODD, "absent"]
    assert "does not exist" in index.inner_text(".alarm")
    assert browse(index.evaluate("document.querySelectorAll('tbody a')[1].href")).inner_text("#name") == ODD


def test_a_folder_that_is_cut_gives_the_same_tables_and_keeps_what_was_typed(table, done, micro, tmp_path):
    cut, out = tmp_path / "cut", tmp_path / "out"
    sc.extract_patches(table, cut)
    sc.describe(cut, out, model=micro, edits=False)
    assert contents(out) == contents(done)

    with editing(cut / "manifest.csv") as sheet:
        sheet.set(2, "rejected", "ink")
        sheet.set(3, "rejected", "no")
        sheet.set(3, "caption", "Mine")
    rows = sc.describe(cut, out, model=micro, edits=False)
    assert rows["caption"][1].endswith("Mine") and all((out / image).exists() for image in rows["image"])
    assert list(pd.read_csv(out / "slides.csv")["dermis_rejected_mm"]) == [0.107, 0]
    assert "model_caption" not in (cut / "manifest.csv").read_text()
    with pytest.raises(sc.InputError, match="no options for cutting"):
        sc.describe(cut, out, model=micro, settings=PatchSettings(step=1))

    for folder in (out, cut):
        with editing(folder / "manifest.csv") as sheet:
            sheet.set(2, "note", folder.name)
    with pytest.raises(sc.InputError, match="has work of its own"):
        sc.describe(cut, out, model=micro)
    sc.describe(cut, model=micro, edits=False)
    assert contents(cut, ["slides.csv"]) == contents(out, ["slides.csv"])


def test_the_command_takes_the_options_of_patches(table, cli, tmp_path):
    options = "--field-um", 250, "--step", 1, "--no-upright", "--no-edits", "--prune", "--workers", 1
    assert not cli("describe", table.with_name("a.tiff"), "--out", tmp_path, "--model", MICRO, *options)[0]
    row = pd.read_csv(tmp_path / "manifest.csv").iloc[0]
    assert list(row[["field_um", "length_um", "upright"]]) == [250, 250, "no"]


@pytest.mark.slow
def test_a_dask_cluster_writes_the_same_tables(table, done, micro, tmp_path, monkeypatch):
    from dask.distributed import Client, LocalCluster

    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster, Client(cluster) as client:
        monkeypatch.chdir(tmp_path)  # which the workers have not
        patches = sc.extract_patches(table, "cut", workers=client.get_executor())
        described = sc.describe(table, "out", model=micro, workers=client.get_executor(), edits=False)
    assert list(patches["image"]) == list(described["image"])
    assert contents(tmp_path / "out") == contents(done)
    assert not list(tmp_path.glob("out/.model*"))
