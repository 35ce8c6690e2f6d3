"""A model that has learnt synthetic skin, used as a user would. `benchmarks/synthetic_truth.py` is the long form."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import skincaption as sc
from skincaption.synthetic import draw_patch

FRESH = 99


def patches(count, **findings):
    return [draw_patch((FRESH, index), 64, findings) for index in range(count)]


def images(count, **findings):
    return np.stack([patch.image for patch in patches(count, **findings)])


def test_paths_pictures_and_arrays_give_the_same_codes(skin_model, tmp_path):
    batch = images(3)
    Image.fromarray(batch[0]).save(tmp_path / "a.png")
    codes = skin_model.encode(batch)
    assert (codes.shape, codes.dtype.kind) == ((3, 16, 16), "i")
    np.testing.assert_array_equal(
        skin_model.encode([tmp_path / "a.png", Image.fromarray(batch[1]), batch[2]]), codes
    )
    for tensors in (tf.constant(batch), [*map(tf.constant, batch)]):
        assert skin_model.caption(tensors) == skin_model.caption(batch)
    with pytest.raises(sc.InputError, match="must be uint8"):
        skin_model.caption(tf.image.resize(batch, (32, 32)))
    decoded = skin_model.decode(codes)
    assert decoded.dtype == np.uint8
    assert np.abs(decoded.astype(int) - batch).mean() < 0.6 * np.abs(decoded[::-1].astype(int) - batch).mean()


@pytest.mark.parametrize("decoding", ["greedy", "beam", "vocabulary"])
def test_captions_are_right_and_carry_probabilities(skin_model, decoding):
    truth = patches(70)
    captions = skin_model.caption([patch.image for patch in truth], decoding=decoding)
    for layer in ("keratin", "epidermis", "dermis"):
        assert (
            np.mean(
                [c.findings.get(layer) == p.findings[layer] for c, p in zip(captions, truth, strict=True)]
            )
            > 0.7
        )
    first = captions[0]
    assert all(set(c.unsure) == {layer for layer, p in c.confidence.items() if p < 0.6} for c in captions)
    assert first.text == sc.Vocabulary.load().format(first.findings)
    assert sum(first.probabilities["keratin"].values()) == pytest.approx(1, abs=1e-4)
    assert first.confidence["dermis"] == first.probabilities["dermis"][first.findings["dermis"]]


def test_higher_scores_mean_more_of_the_concept(skin_model):
    little = skin_model.concept_scores(
        images(20, keratin="thin basket weave keratosis", epidermis="mild dysplasia", dermis="normal")
    )
    much = skin_model.concept_scores(
        images(20, keratin="thick parakeratosis", epidermis="full-thickness dysplasia", dermis="inflammation")
    )
    assert list(much) == ["keratin_thickness", "parakeratosis", "dysplasia", "solar_damage", "inflammation"]
    assert ((little < 0) & (much > 0)).drop(columns="solar_damage").mean().min() >= 0.8


def test_an_edit_changes_the_caption_against_its_baseline(skin_model):
    batch = images(10, epidermis="mild dysplasia")
    edits = [skin_model.edit(image, "dysplasia", 2) for image in batch]
    grades = list(sc.Vocabulary.load().layers[1].terms)
    rises = [
        grades.index(e.caption.findings["epidermis"]) > grades.index(e.baseline_caption.findings["epidermis"])
        for e in edits
    ]
    assert np.mean(rises) >= 0.8
    both = skin_model.edit(batch[0], {"dysplasia": 2, "inflammation": -1})
    moved = skin_model.embed(batch[0]) + 2 * skin_model.concepts["dysplasia"].direction
    assert (
        np.abs(
            skin_model.render(moved - skin_model.concepts["inflammation"].direction)[0].astype(int)
            - both.image
        ).mean()
        < 0.1
    )
    np.testing.assert_allclose(
        edits[0].baseline_image, skin_model.render(skin_model.embed(batch[0]))[0], atol=1
    )


def test_an_interpolation_runs_from_one_image_to_the_other(skin_model):
    batch = images(2)
    steps, w = skin_model.interpolate(*batch, steps=3), skin_model.embed(batch)
    assert w.shape == (2, 512)
    assert np.abs(steps.astype(int) - skin_model.render([w[0], w.mean(0), w[1]])).mean() < 0.05


def test_a_concept_from_two_lists_of_images_is_saved_with_the_model(skin_model, tmp_path):
    model, upright = sc.Model(skin_model.bundle), images(30)
    model.add_concept("upside_down", positive=upright[:15, ::-1], negative=upright[:15])
    model.save(tmp_path / "mine")
    scores = sc.load(tmp_path / "mine").concept_scores([*upright[15:], *upright[15:, ::-1]])
    assert list(scores["upside_down"] > 0) == [False] * 15 + [True] * 15
    assert len(scores.columns) == 6


def test_the_text_space_encodes_decodes_samples_and_interpolates(skin_model):
    space, sentences = skin_model.text_space, [patch.caption for patch in patches(30)]
    decoded = space.decode(space.encode(sentences))
    assert np.mean(np.equal(decoded, sentences)) > 0.5
    between = space.interpolate(*sentences[:2], steps=5)
    assert (len(between), between[0], between[-1]) == (5, *decoded[:2])
    assert space.sample(5, seed=1) == space.sample(5, seed=1) != space.sample(5, seed=2)


def test_the_text_space_s_samples_are_well_formed_and_varied(skin_model):
    vocabulary, samples = skin_model.vocabulary, skin_model.text_space.sample(200)
    stated = [vocabulary.parse(text).findings for text in samples]
    formed = [
        text
        for text, findings in zip(samples, stated, strict=True)
        if len(findings) == 3 and text == vocabulary.format(findings)
    ]
    assert len(formed) >= 0.85 * 200
    # A collapsed generator gives a tenth to a third. `small` is wider, and benchmarks/text_space.py measures it.
    assert len(set(formed)) >= 0.4 * len({patch.caption for patch in patches(200)})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.caption([]), "No images"),
        (lambda model: model.caption(images(1), method="lstm"), "no method 'lstm'"),
        (lambda model: model.caption(images(1), decoding="best"), "no decoding 'best'"),
        (lambda model: model.caption(images(1), decoding="beam", beams=0), "beams"),
        (lambda model: model.decode(np.full((1, 16, 16), 256)), "from 0 to 255"),
        (lambda model: model.render(np.zeros(512)), r"shape \(n, 512\)"),
        (lambda model: model.edit(images(1)[0], "inflamation"), "The model has: keratin_thickness"),
        (lambda model: model.edit(images(1)[0], {"dysplasia": np.nan}), "finite number"),
        (lambda model: model.caption(images(2).transpose(0, 3, 1, 2)), "(?i)channels"),
        (lambda model: model.edit(images(2), "dysplasia"), "one image"),
        (lambda model: model.add_concept("ink", images(2), images(2)), "at least 10"),
    ],
)
def test_mistakes_are_explained(skin_model, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(skin_model)
