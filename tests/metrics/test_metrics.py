import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg, stats
from sklearn import metrics as sk

from skincaption import Vocabulary
from skincaption.metrics import frechet_distance, imageclef_bleu, kernel_distance
from skincaption.metrics.agreement import binary_scores, grouped_mean, weighted_kappa
from skincaption.metrics.baselines import NextToken, best_fixed_caption
from skincaption.metrics.captions import CaptionScorer
from skincaption.metrics.pixels import code_usage, fidelity


def with_moments(mean, covariance, seed):
    """Rows whose sample mean and covariance are exactly these."""
    rows = np.random.default_rng(seed).normal(size=(50, len(mean)))
    white = (rows - rows.mean(0)) @ linalg.inv(linalg.sqrtm(np.cov(rows.T)))
    return white @ linalg.sqrtm(covariance) + mean


def test_frechet_distance_in_closed_form():
    first, second = with_moments([0, 0], np.diag([1, 4]), 0), with_moments([3, 4], np.diag([9, 25]), 1)
    assert frechet_distance(first, second) == pytest.approx(25 + (1 - 3) ** 2 + (2 - 5) ** 2)
    # For 2x2 matrices, tr sqrt(M) = sqrt(tr M + 2 sqrt(det M)).
    a, b = np.array([[2, 1], [1, 2]]), np.array([[1, -0.5], [-0.5, 3]])
    root = np.sqrt(np.trace(a @ b) + 2 * np.sqrt(linalg.det(a @ b)))
    assert frechet_distance(with_moments([0, 0], a, 0), with_moments([0, 0], b, 1)) == pytest.approx(
        8 - 2 * root
    )


def test_frechet_distance_on_fewer_rows_than_features():
    rows = np.random.default_rng(0).normal(size=(10, 300))
    assert frechet_distance(rows, rows + 2) == pytest.approx(1200)
    assert frechet_distance(rows, rows) == pytest.approx(0, abs=1e-9)


def test_kernel_distance_against_scikit_learn():
    first, second = np.random.default_rng(0).normal(size=(2, 1100, 5))
    xx, yy, xy = (
        sk.pairwise.polynomial_kernel(*pair) for pair in ((first, first), (second, second), (first, second))
    )
    apart = ~np.eye(1100, dtype=bool)
    within = xx[apart].mean() + yy[apart].mean()
    assert kernel_distance(first, second) == pytest.approx(within - 2 * xy.mean())
    assert kernel_distance(first, second, paired=True) == pytest.approx(within - 2 * xy[apart].mean())


def test_fidelity_and_usage_by_hand():
    scores = fidelity(np.full((1, 16, 16, 3), 102, "uint8"), np.full((1, 16, 16, 3), 51, "uint8"))
    ssim = (2 * 102 * 51 + 2.55**2) / (102**2 + 51**2 + 2.55**2)
    assert [scores[key][0] for key in ("l1", "psnr", "ssim")] == pytest.approx([0.2, 13.979, ssim], abs=1e-3)
    assert code_usage(np.array([2, 0, 1, 1])) == pytest.approx({"codes_used": 3, "perplexity": 2**1.5})


def test_kappa_and_table_one_against_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, 4], 200)
    predicted = np.where(rng.random(200) < 0.6, truth, rng.choice([0, 3], 200))
    expected = sk.cohen_kappa_score(truth, predicted, labels=range(5), weights="quadratic")
    assert weighted_kappa(truth, predicted, 5) == pytest.approx(expected)
    assert weighted_kappa(np.array([0, 4]), np.array([-1, -1]), 5) == -1
    scores, pair = binary_scores(truth > 0, predicted > 0), (truth > 0, predicted > 0)
    assert (scores["accuracy"], scores["sensitivity"], scores["specificity"]) == pytest.approx(
        (sk.accuracy_score(*pair), sk.recall_score(*pair), sk.recall_score(*pair, pos_label=False))
    )


@pytest.mark.parametrize(("right", "count"), [(12, 12), (0, 5), (7, 20)])
def test_the_interval_of_independent_patches_is_the_exact_binomial_one(right, count):
    found, exact = (
        grouped_mean(np.arange(count) < right, range(count)),
        stats.binomtest(right, count).proportion_ci(),
    )
    assert (found["low"], found["high"]) == pytest.approx(exact)


def test_intervals_count_slides_not_patches_and_need_three():
    scores, slides = np.repeat([0, 1] * 8, 50), np.repeat(range(16), 50)
    assert list(grouped_mean(scores, slides).values()) == pytest.approx([0.5, 0.25, 0.75], abs=0.01)
    assert grouped_mean(scores, range(800))["low"] > 0.45
    assert grouped_mean(np.array([1, 1, np.nan]), [1, 2, 3]) == {"value": 1, "low": None, "high": None}
    no_difference = grouped_mean(np.zeros(800), slides, worst=-1)
    assert no_difference["low"] < -0.05 < 0.05 < no_difference["high"]


def test_intervals_cover_the_truth_in_a_simulation():
    simulated = runpy.run_path(Path(__file__).parents[2] / "benchmarks/intervals.py")["simulated"]
    table = simulated([(3, 0.5, 0.3), (5, 0.98, 0.3), (30, 0.9, 0.3)], repeats=300, seed=0)
    assert len(table) == 12
    assert table["coverage"].min() >= 0.92
    assert table["narrowest"].min() > 0.01


def test_caption_scores_by_hand():
    vocabulary = Vocabulary.load()
    mild, severe = (
        vocabulary.format({"keratin": "keratosis", "epidermis": f"{grade} dysplasia", "dermis": "normal"})
        for grade in ("mild", "severe")
    )
    scorer = CaptionScorer([mild, severe, severe, "The dermis appears normal."], list("abcd"), vocabulary)
    texts = [mild, mild, severe.replace("severe", "full"), mild]
    scores = scorer.scores([texts])
    assert [score["value"] for score in scores["accuracy"].values()] == pytest.approx([1, 1 / 3, 1])
    assert (scores["mean_accuracy"]["value"], scores["ungrammatical"], scores["distinct"]) == pytest.approx(
        (1 / 3, 0.25, 0.5)
    )
    assert [score["value"] for score in scores["balanced_accuracy"].values()] == [None, 0.5, None]
    assert scorer.lead(texts, [[severe] * 4])["mean_accuracy"]["value"] == pytest.approx(-1 / 3)
    assert scorer.confusion(texts)["epidermis"] == {
        "labels": ["mild dysplasia", "severe dysplasia", "(ungrammatical)"],
        "counts": [[1, 0, 0], [1, 0, 1], [0, 0, 0]],
    }
    free = CaptionScorer(["a b c d e f"], ["x"], None).scores([["A b c d e"]])
    assert free["bleu"] == pytest.approx(np.exp(1 - 6 / 5))


def test_the_token_baseline_uses_the_true_prefix_and_follows_a_hint():
    common, rare = [2, 4, 5, 7, 3], [2, 4, 6, 7, 3]
    baseline = NextToken([common, common, rare])
    assert (baseline.accuracy([common]), baseline.accuracy([rare]), baseline.accuracy([rare], [rare])) == (
        1,
        0.75,
        1,
    )
    assert best_fixed_caption(["liver cyst seen", "liver cyst", "femur"], words=2) == "liver cyst"


def test_imageclef_score_matches_the_official_evaluator(shared):
    cases = json.loads((shared / "reference/imageclef/cases.json").read_text())
    assert len(cases) == 60
    for case in cases:
        assert imageclef_bleu(case["candidate"], case["reference"]) == pytest.approx(
            case["score"], abs=1e-9
        ), case
    assert (
        imageclef_bleu((shared / "reference/imageclef/stopwords.txt").read_text().replace("'", " "), "") == 1
    )
