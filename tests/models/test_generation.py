"""Searches with caches and trees, against the plain teacher-forced pass."""

import itertools

import keras
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from skincaption.models import ARAE, CaptionTransformer
from skincaption.models.sentences import FREE, choose_sentences, sentence_trees
from skincaption.text import END, PADDING, START

CODES = np.random.default_rng(0).integers(0, 8, (5, 4, 4), "int32")


@pytest.fixture(scope="module")
def captioner():
    keras.utils.set_random_seed(3)
    network = CaptionTransformer(8, 7, blocks=2, heads=2, max_tokens=4, mask_code_zero=True)
    for embedding in (network.code_embedding, network.token_embedding):
        embedding.embeddings.assign(embedding.embeddings * 20)
    network.to_logits.bias.assign(np.array([-50, 0, 0, 0, 0, 0, 0], "float32"))
    return network


def log_probability(captioner, codes, rows):
    rows = np.array([[*row, *[PADDING] * (max(map(len, rows)) - len(row))] for row in rows], "int32")
    logs = log_softmax(captioner((np.repeat(codes[None], len(rows), 0), rows[:, :-1])), axis=-1)
    return (np.take_along_axis(logs, rows[:, 1:, None], -1)[..., 0] * (rows[:, 1:] != PADDING)).sum(axis=1)


def test_greedy_takes_the_likeliest_token_at_each_step(captioner):
    tokens = np.asarray(captioner.generate(CODES))
    best, is_written = np.argmax(captioner((CODES, tokens[:, :-1])), axis=-1), tokens[:, 1:] != PADDING
    np.testing.assert_array_equal(best[is_written], tokens[:, 1:][is_written])


def test_enough_beams_find_the_likeliest_caption_of_all(captioner):
    every = {(START, *row[: (*row, END).index(END) + 1]) for row in itertools.product(range(1, 7), repeat=3)}
    every, found = list(every), np.asarray(captioner.generate(CODES, beams=36))
    for codes, row in zip(CODES, found, strict=True):
        assert tuple(row[row != PADDING]) == every[np.argmax(log_probability(captioner, codes, every))]
    assert found.tolist() != np.asarray(captioner.generate(CODES)).tolist()


@pytest.mark.parametrize("first", [FREE, 2])
def test_sentence_probabilities_equal_scoring_each_sentence_alone(captioner, first):
    layers = [[[4, 6], [4, 5, 6], [5, 5, 4, 6]], [[5, 6], [1, 4, 6], [1, 6]]]
    given = np.array([[first, FREE]] * len(CODES), "int32")
    trees = sentence_trees(layers, [[False] * len(sentences) for sentences in layers], [1] * len(layers))
    choices, probabilities = choose_sentences(captioner, CODES[:, None], trees, given)
    for image, codes in enumerate(CODES):
        prefix = [START]
        for layer, sentences in enumerate(layers):
            expected = softmax(log_probability(captioner, codes, [prefix + one for one in sentences]))
            np.testing.assert_allclose(probabilities[layer][image], expected, atol=1e-5)
            assert choices[image, layer] == (expected.argmax() if given[image, layer] == FREE else first)
            prefix += sentences[choices[image, layer]]


@pytest.mark.parametrize(
    ("shares", "temperature", "expected"),
    [
        ([0.4, 0.05, 0.25, 0.3], 1, 3),
        ([0.56, 0.01, 0.01, 0.42], 1, 0),
        ([0.3, 0.25, 0.01, 0.44], 1, 0),
        ([0.52, 0.001, 0.249, 0.23], 1, 0),
        ([0.52, 0.001, 0.249, 0.23], 2, 2),
    ],
)
def test_the_high_grades_calibrated_sum_decides_whether_there_is_a_lesion(shares, temperature, expected):
    (tree,) = sentence_trees(
        [[[4, 6], [4, 5, 6], [5, 5, 6], [5, 6]]], [[False, False, True, True]], [temperature]
    )
    assert tree.chosen(np.log([shares]).astype("float32")) == expected


@pytest.mark.parametrize("reverse", [False, True])
def test_the_arae_code_is_the_output_after_the_last_word(reverse):
    arae = ARAE(9, length=6, width=8, reverse_input=reverse)
    read = np.array([[2, 5, 7]])[:, :: -1 if reverse else 1]
    output = np.asarray(arae.encoder[1](arae.encoder[0](read)))[0, -1]
    np.testing.assert_allclose(
        arae.encode(np.array([[2, 5, 7, 3, 0, 0]]))[0], output / np.linalg.norm(output), atol=1e-5
    )


@pytest.mark.parametrize("copy_bias", [False, True])
def test_arae_generation_follows_its_teacher_forced_logits(copy_bias):
    keras.utils.set_random_seed(0)
    arae = ARAE(9, length=6, width=8, code_gain=8, copy_bias=copy_bias)
    codes = np.asarray(arae.encode(np.array([[2, 5, 7, 3, 0, 0], [2, 8, 8, 4, 6, 3]])))
    tokens = np.asarray(arae.generate(7 * codes))
    best, is_written = np.argmax(arae.logits(codes, tokens[:, :-1]), axis=-1), tokens[:, 1:] != PADDING
    assert is_written.sum() > 2
    np.testing.assert_array_equal(best[is_written], tokens[:, 1:][is_written])


@pytest.mark.parametrize(("stack_start", "least", "most"), [(True, 0.8, 1), (False, 0, 0.05)])
def test_an_untrained_arae_copies_words_only_if_it_starts_as_a_stack(stack_start, least, most):
    keras.utils.set_random_seed(0)
    arae = ARAE(1000, width=256, code_gain=8, reverse_input=True, copy_bias=True, stack_start=stack_start)
    words = np.random.default_rng(0).integers(4, 1000, (16, 13))
    tokens = np.pad(words, ((0, 0), (1, 1)), constant_values=((0, 0), (2, 3)))
    assert least <= np.mean(np.asarray(arae.generate(arae.encode(tokens)))[:, 1:-1] == words) <= most


def test_a_stack_needs_the_words_last_to_first():
    with pytest.raises(ValueError, match="reverse_input"):
        ARAE(9, copy_bias=True, stack_start=True)
