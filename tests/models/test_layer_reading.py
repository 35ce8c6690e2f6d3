"""A captioner that reads the layers apart: each sentence rests on its own layer, however it is written."""

import keras
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from skincaption.data.masks import DERMIS, EPIDERMIS, GLASS, KERATIN
from skincaption.layers.cells import ABSENT, beneath, in_layers
from skincaption.models import CaptionTransformer
from skincaption.models.sentences import FREE, choose_sentences, sentence_trees
from skincaption.text import START

SIZE, STOP = 32, 6
SENTENCES = [[4, STOP], [5, STOP]]
BANDS = np.repeat([GLASS, KERATIN, EPIDERMIS, DERMIS], 4)[None, :, None] + np.zeros((3, 1, 16), int)
FINE = np.random.default_rng(0).integers(SIZE, size=BANDS.shape)


def codes_of(fine=FINE, masks=BANDS):
    return np.asarray(beneath(np.zeros((3, 4, 4), "int32"), in_layers(fine.astype("int32"), masks, SIZE)))


@pytest.fixture(scope="module")
def captioner():
    """Its fourth sentence is about no single layer."""
    keras.utils.set_random_seed(3)
    network = CaptionTransformer(
        8, 7, blocks=2, max_tokens=9, fine_codes=(SIZE, 4, 4), sentence_layers=(1, 2, 3, 0), sentence_end=STOP
    )
    network.set_codebook(np.random.default_rng(0).normal(size=(SIZE, 4)), fine=True)
    # Whatever the random weights, it writes words and full stops about equally, and no special token.
    logits = np.asarray(network((codes_of(), np.random.default_rng(0).integers(4, 7, (3, 8), "int32"))))
    network.to_logits.bias.assign([-50, -50, -50, -50, 0, 0, 0] - logits.mean(axis=(0, 1)))
    return network


def chosen(captioner, codes):
    trees = sentence_trees([SENTENCES] * 4, [[False, False]] * 4, [1] * 4)
    choices, shares = choose_sentences(captioner, codes[:, None], trees, np.full((3, 4), FREE, "int32"))
    return np.asarray(choices), np.asarray(shares)


@pytest.mark.parametrize("layer", [GLASS, KERATIN, EPIDERMIS, DERMIS])
def test_other_cells_in_a_layer_change_only_the_sentences_about_it(captioner, layer):
    other = codes_of(np.where(layer == BANDS, (FINE + 7) % SIZE, FINE))
    changes = np.abs(chosen(captioner, other)[1] - chosen(captioner, codes_of())[1]).max(axis=(1, 2))
    assert list(changes > 1e-6) == [layer == KERATIN, layer == EPIDERMIS, layer == DERMIS, layer != GLASS]


def test_choosing_and_searching_agree_with_the_teacher_forced_pass(captioner):
    codes = codes_of()
    choices, shares = chosen(captioner, codes)
    tokens = np.array([[START, *np.ravel([SENTENCES[one] for one in row])] for row in choices], "int32")
    for layer in range(4):
        scores = []
        for sentence in SENTENCES:
            own = np.hstack([tokens[:, : 1 + 2 * layer], [sentence] * 3]).astype("int32")
            logs = log_softmax(captioner((codes, own[:, :-1])), axis=-1)
            scores.append(logs[:, -2, sentence[0]] + logs[:, -1, STOP])
        np.testing.assert_allclose(shares[layer], softmax(scores, axis=0).T, atol=1e-5)

    written = np.asarray(captioner.generate(codes))
    assert (written == STOP).sum(axis=1).max() > 1 and len(np.unique(written[:, 1:])) > 1
    np.testing.assert_array_equal(np.argmax(captioner((codes, written[:, :-1])), axis=-1), written[:, 1:])


@pytest.mark.parametrize(
    ("masks", "rows"),
    [
        (BANDS, [[1], [2], [3]]),
        (np.minimum(BANDS, EPIDERMIS), [[1], [2, 3], [1, 2, 3]]),
        (0 * BANDS, [[0, 1, 2, 3]] * 3),
    ],
    ids=["its own layer", "any tissue, for a layer that is not in view", "anywhere, on bare glass"],
)
def test_where_a_sentence_looks(captioner, masks, rows):
    maps = np.asarray(
        captioner.attention(codes_of(masks=masks), np.array([[START, STOP, STOP]] * 3, "int32"))
    )
    assert [list(np.flatnonzero(one.reshape(4, 4).sum(axis=1) > 1e-6)) for one in maps[0]] == rows
    np.testing.assert_allclose(maps.sum(axis=-1), 1, atol=1e-5)


def test_without_fine_codes_it_reads_the_coarse_ones(captioner):
    coarse = np.random.default_rng(1).integers(8, size=(3, 4, 4), dtype="int32")
    padded = np.concatenate([coarse[..., None], np.full((3, 4, 4, 16), ABSENT, "int32")], axis=-1)
    np.testing.assert_allclose(chosen(captioner, padded)[1], chosen(captioner, coarse)[1], atol=1e-5)
    assert np.ptp(chosen(captioner, coarse)[1], axis=1).min() > 1e-6
