from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import skincaption as sc
from skincaption.synthetic import write_patches

MICRO = Path(__file__).parents[1] / "fixtures/format_1/run/model"
GRADES = list(sc.Vocabulary.load().layers[1].terms)
ANN, BOB = [0, 0, 1, 2, 3, 4, 4, 0, 1, 2], [0, 1, 1, 2, 4, 4, 2, 0, 1, 2]


@pytest.fixture
def manifest(tmp_path):
    """Ann alone rated the last two patches, and the dermis. The first dispute is settled."""
    rows = pd.read_csv(path := write_patches(tmp_path, 12, size=32, seed=41))[["image"]]
    rows.assign(
        slide=[f"new {number}" for number in range(12)],
        epidermis=["", "normal"] + [""] * 10,
        epidermis_rater_ann=[GRADES[grade] for grade in [*ANN, 0, 0]],
        epidermis_rater_bob=[GRADES[grade] for grade in BOB] + ["", ""],
        dermis_rater_ann="normal",
    ).to_csv(path, index=False)
    return path


def test_check_gives_kappa_and_counts_no_disputed_finding(manifest, capsys):
    counts = sc.check(manifest)
    (pair,) = counts.attrs["raters"]
    assert (pair["layer"], pair["n"], pair["agreement"]["value"]) == ("epidermis", 10, 0.7)
    assert pair["kappa"] == pytest.approx(cohen_kappa_score(ANN, BOB))
    assert pair["weighted_kappa"] == pytest.approx(cohen_kappa_score(ANN, BOB, weights="quadratic"))
    assert counts.loc["epidermis"].sum(axis=None) == 10
    notes = capsys.readouterr().err
    assert "rows 6, 8: the raters disagree on the epidermis" in notes and f"{pair['kappa']:.2f}" in notes


def test_evaluate_sets_the_model_against_each_rater_on_the_same_patches(manifest):
    bundle = sc.load(MICRO).bundle
    model = sc.Model(replace(bundle, stages={name: bundle.stages[name] for name in ("vqgan", "captioner")}))
    evaluation = sc.evaluate(manifest, model, "all")
    pairs = {(one["layer"], *one["raters"]): one for one in evaluation.results["raters"]}
    assert {pair: one["n"] for pair, one in pairs.items()} == {
        ("epidermis", "ann", "bob"): 10,
        ("epidermis", "ann", "the model"): 10,
        ("epidermis", "bob", "the model"): 10,
        ("dermis", "ann", "the model"): 12,
    }
    said = [GRADES.index(one) for one in evaluation.predictions["epidermis_finding"][:10]]
    assert pairs["epidermis", "bob", "the model"]["kappa"] == pytest.approx(cohen_kappa_score(BOB, said))
    assert list(evaluation.predictions["epidermis_truth"][[1, 4, 6]]) == ["normal", "", ""]
    assert "2 findings on which the raters disagree" in str(evaluation) and "bob and the model" in str(
        evaluation
    )
