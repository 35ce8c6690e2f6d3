import numpy as np
import pandas as pd
import pytest

from skincaption import InputError, Vocabulary
from skincaption.report.maps import LatentMap
from skincaption.settings.sections import ConceptDefinition, ConceptSettings
from skincaption.stages.concepts import Labelled, concept_classes, fit_concept


def test_classes_come_from_terms_and_modifiers():
    stated = [
        "thin parakeratosis",
        "thick basket weave keratosis",
        "basket weave keratosis with parakeratosis",
        "",
    ]
    findings, vocabulary, defined = (
        pd.DataFrame({"keratin": stated}),
        Vocabulary.load(),
        ConceptSettings().define,
    )
    assert list(concept_classes(defined["keratin_thickness"], findings, vocabulary)) == [0, 1, -1, -1]
    assert list(concept_classes(defined["parakeratosis"], findings, vocabulary)) == [1, 0, -1, -1]
    with pytest.raises(InputError, match="the nearest is 'parakeratosis'"):
        concept_classes(
            ConceptDefinition(layer="keratin", negative=["thin"], positive=["parakertosis"]),
            findings,
            vocabulary,
        )


@pytest.mark.parametrize("direction", ["coefficients", "class_means"])
def test_a_step_raises_the_score_by_one_standard_deviation(direction):
    classes = np.repeat([0, 1, -1], 100)
    latents = 7 + 30 * (
        np.random.default_rng(0).normal(size=(300, 6)) + 5 * (classes == 1)[:, None] * np.eye(6)[2]
    )
    concept = fit_concept(Labelled(latents, classes), direction, Labelled(latents, classes))
    assert np.mean((concept.scores(latents) > 0)[:200] == classes[:200]) > 0.97
    assert np.std(concept.scores(latents)) == pytest.approx(1, abs=1e-4)
    assert concept.scores(latents + concept.direction) - concept.scores(latents) == pytest.approx(
        np.ones(300), abs=1e-4
    )
    assert np.argmax(concept.direction) == 2


def test_a_point_lands_in_the_same_place_alone_or_in_a_batch():
    latents, fresh = np.random.default_rng(0).normal(size=(2, 40, 8)).astype("float32")
    chart = LatentMap(latents)
    np.testing.assert_allclose(chart.project(fresh)[5], chart.project(fresh[5:6])[0], atol=1e-9)
    np.testing.assert_allclose(chart.project(latents), chart.points, atol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_graded_concept_rises_through_every_grade(sign):
    grades = np.tile(np.arange(5), 80)
    # The second axis parts the two classes perfectly, but says nothing of the grades between them.
    latents = np.random.default_rng(0).normal(0, 0.3, (400, 3)) + np.c_[grades, 5 * (grades == 0), 0 * grades]
    classes = (sign * grades > sign * 0.5).astype(int)
    concept = fit_concept(Labelled(latents, classes, grades), "class_means")
    means = np.array([concept.scores(latents[grades == grade]).mean() for grade in range(5)])
    assert (sign * np.diff(means) > 0.5).all()
    assert (sign * means[0] < 0 < sign * means[1], sign * concept.direction[0] > 0) == (True, True)


def test_an_adjusted_direction_leaves_a_finding_that_goes_with_it_alone():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=500)
    other = classes ^ (rng.random(500) < 0.15)
    data = Labelled(rng.normal(0, 0.1, (500, 2)) + np.c_[classes, other], classes)
    plain, adjusted = (fit_concept(data, name, None, other).direction for name in ("class_means", "adjusted"))
    assert (plain[1] / plain[0] > 0.6, abs(adjusted[1] / adjusted[0]) < 0.05) == (True, True)
