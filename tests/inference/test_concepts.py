import numpy as np
import pandas as pd
import pytest

from skincaption import InputError, Vocabulary
from skincaption.inference.concepts import concept_classes, fit_concept
from skincaption.inference.latent_map import LatentMap
from skincaption.settings.config import ConceptDefinition, ConceptSettings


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
    concept = fit_concept(latents, classes, direction, (latents, classes))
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
