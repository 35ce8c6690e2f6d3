"""The sign and the scale of each update, worked out apart from the trainer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from skincaption.losses import caption_loss
from skincaption.models import ARAE, ImageToTextCode
from skincaption.training import AlignmentTrainer, ARAETrainer
from skincaption.training import arae as streams

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
TOKENS = np.array([[2, *rng.integers(4, 9, n), 3, *[0] * (3 - n)] for n in (3, 1, 2, 3, 1, 2, 2, 3)], "int32")
IMAGES = rng.integers(0, 256, (8, 8, 8, 3), "uint8")


def new_trainer(**options):
    keras.utils.set_random_seed(0)
    trainer = ARAETrainer(ARAE(9, 5, 6, 3), TOKENS, batch_size=8, **({"noise": 0} | options))
    trainer.compile(*(keras.optimizers.SGD(1.0) for _ in range(4)))
    return trainer


def weights_of(*layers):
    return [weight for layer in layers for weight in layer.trainable_weights]


def flat(tensors):
    return np.concatenate([np.ravel(tf.convert_to_tensor(tensor)) for tensor in tensors])


def changes(update, *groups):
    before = [flat(group) for group in groups]
    update()
    return [flat(group) - start for group, start in zip(groups, before, strict=True)]


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


def clipped(gradient):
    return gradient / max(1, np.linalg.norm(gradient))


def test_reconstruction_descends_the_token_mean_with_a_limited_norm():
    trainer = new_trainer()
    arae = trainer.arae
    weights = weights_of(*arae.encoder, *arae.decoder)
    with tf.GradientTape() as tape:
        codes = arae.encode(TOKENS)
        loss = tf.reduce_sum(caption_loss(TOKENS[:, 1:], arae.logits(codes, TOKENS[:, :-1]))) / np.sum(
            TOKENS[:, 1:] > 0
        )
    on_codes, *gradients = tape.gradient(loss, [codes, *weights])
    assert np.linalg.norm(flat(gradients)) > 1
    assert_close(
        *changes(lambda: trainer._reconstruct(tf.constant(TOKENS)), weights), -clipped(flat(gradients))
    )
    assert float(trainer.reconstruction_pull) == pytest.approx(
        np.linalg.norm(on_codes, axis=1).mean(), rel=1e-4
    )


def test_the_critic_lowers_the_gap_and_the_encoder_works_against_it():
    trainer = new_trainer(weight_clip=0.5, encoder_weight=0.01)
    trainer.reconstruction_pull.assign(0.3)
    arae = trainer.arae
    critic, encoder = arae.critic.trainable_weights, weights_of(*arae.encoder)
    unclipped = [weight.numpy() for weight in critic]
    for weight in critic:
        weight.assign(np.clip(weight, -0.5, 0.5))
    start = flat(critic)
    _, tokens, fake = trainer._draw(trainer.critic_optimizer, streams._CRITIC_ROWS, streams._CRITIC_NOISE)
    with tf.GradientTape(persistent=True) as tape:
        codes = arae.encode(tokens)
        real = tf.reduce_mean(arae.criticise(codes, tokens))
        gap = real - tf.reduce_mean(arae.criticise(fake, tokens))
    on_critic = flat(tape.gradient(gap, critic))
    scale = 0.01 * 0.3 / np.linalg.norm(tape.gradient(real, codes), axis=1).mean()
    on_encoder = scale * flat(tape.gradient(real, encoder))
    for weight, values in zip(critic, unclipped, strict=True):
        weight.assign(values)

    moved, still = changes(
        lambda: trainer._update_critic(True), encoder, weights_of(*arae.decoder, arae.generator)
    )
    assert_close(flat(critic) - start, -on_critic)
    assert_close(moved, clipped(on_encoder))
    assert not still.any()


def test_the_gradient_penalty_replaces_clipping_and_length_matching():
    trainer = new_trainer(gradient_penalty=10.0, encoder_weight=0.1)
    arae = trainer.arae
    critic, encoder = arae.critic.trainable_weights, weights_of(*arae.encoder)
    _, tokens, fake = trainer._draw(trainer.critic_optimizer, streams._CRITIC_ROWS, streams._CRITIC_NOISE)
    share = tf.random.stateless_uniform((8, 1), trainer._key(streams._MIXTURE, trainer.critic_optimizer))
    with tf.GradientTape(persistent=True) as tape:
        codes = arae.encode(tokens)
        real, mixed = tf.reduce_mean(arae.criticise(codes, tokens)), share * codes + (1 - share) * fake
        with tf.GradientTape() as inner:
            inner.watch(mixed)
            total = tf.reduce_sum(arae.criticise(mixed, tokens))
        penalty = tf.reduce_mean((tf.norm(inner.gradient(total, mixed), axis=1) - 1) ** 2)
        loss = real - tf.reduce_mean(arae.criticise(fake, tokens)) + 10 * penalty
    expected = -flat(tape.gradient(loss, critic)), clipped(0.1 * flat(tape.gradient(real, encoder)))
    for change, wanted in zip(
        changes(lambda: trainer._update_critic(True), critic, encoder), expected, strict=True
    ):
        assert_close(change, wanted)


def test_the_generator_lowers_the_critics_value():
    trainer = new_trainer()
    arae, optimizer = trainer.arae, trainer.generator_optimizer
    with tf.GradientTape() as tape:
        _, tokens, fake = trainer._draw(optimizer, streams._GENERATOR_ROWS, streams._GENERATOR_NOISE)
        value = tf.reduce_mean(arae.criticise(fake, tokens))
    expected = -flat(tape.gradient(value, arae.generator.trainable_weights))
    others = weights_of(*arae.encoder, *arae.decoder, arae.critic)
    moved, still = changes(trainer._update_generator, arae.generator.trainable_weights, others)
    assert_close(moved, expected)
    assert not still.any()


@pytest.mark.parametrize(("penalty", "encoder_updates"), [(None, 5), (1.0, 1)])
def test_a_round_has_five_critic_updates_and_rounds_grow_with_the_epochs(penalty, encoder_updates):
    trainer = new_trainer(gradient_penalty=penalty)
    trainer.train_step(tf.constant(TOKENS))
    assert [int(optimizer.iterations) for optimizer in trainer.optimizers.values()] == [
        1,
        encoder_updates,
        5,
        1,
    ]
    assert [len(trainer.steps_of_epoch(epoch)) for epoch in range(1, 8)] == [1, 2, 2, 3, 3, 4, 4]


def test_noise_anneals_every_hundred_steps(monkeypatch):
    trainer, deviations = new_trainer(noise=0.2, noise_decay=0.5), []
    sums = trainer._sums

    def record(codes, tokens):
        deviations.append(np.std(codes - trainer.arae.encode(tokens)))
        return sums(codes, tokens)

    monkeypatch.setattr(trainer, "_sums", record)
    for step in (99, 200):
        trainer.optimizer.iterations.assign(step)
        trainer._reconstruct(tf.tile(TOKENS, [50, 1]))
    trainer.test_step(tf.constant(TOKENS))
    assert deviations == pytest.approx([0.2, 0.05, 0], rel=0.05)


@pytest.mark.parametrize("method", ["code", "decoded", "contrastive"])
def test_alignment_learns_while_the_text_model_stays_frozen(method):
    keras.utils.set_random_seed(0)
    trainer = AlignmentTrainer(ImageToTextCode(6, 8, filters=8), ARAE(9, 5, 6, code_gain=8), method=method)
    trainer.compile(keras.optimizers.Adam(1e-2))
    before = flat(trainer.arae.weights)
    loss = trainer.fit(IMAGES, TOKENS, epochs=30, verbose=0).history["loss"]
    assert loss[-1] < 0.7 * loss[0]
    np.testing.assert_array_equal(flat(trainer.arae.weights), before)
