"""The `original` networks, run our way or the authors'. The way "prepare" saves weights and inputs for the rest."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from serving import Task, serve

from skincaption import losses
from skincaption.layers import Upsample
from skincaption.layers._backend import in_graph
from skincaption.layers.normalization import GroupNorm
from skincaption.models import VQVAE, CaptionTransformer, PatchGAN
from skincaption.synthetic import draw_patch
from skincaption.text import END, PADDING, START
from skincaption.training import VQGANTrainer

# About the length of a skin caption, and the batch that `Model.caption` gives the transformer.
TOKENS, CAPTION_BATCH = 28, 64


def doubling_then_convolving(layer: Upsample, inputs: tf.Tensor) -> tf.Tensor:
    doubled = tf.image.resize(inputs, 2 * tf.shape(inputs)[1:3], "nearest")
    return tf.nn.silu(tf.nn.bias_add(tf.nn.conv2d(doubled, layer.kernel, 1, "SAME"), layer.bias))


def authors_step(trainer: VQGANTrainer, real: tf.Tensor) -> dict[str, tf.Tensor]:
    vqvae, discriminator = trainer.vqvae, trainer.discriminator
    fake = vqvae(real)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(losses.discriminator_loss(discriminator(real), discriminator(fake)))
    weights = discriminator.trainable_weights
    trainer.discriminator_optimizer.apply(tape.gradient(loss, weights), weights)
    with tf.GradientTape() as tape:
        # The copy keeps the graph optimiser from merging this pass with the first.
        fake = vqvae(tf.raw_ops.Snapshot(input=real))
        rebuilding = tf.reduce_mean(losses.l1_loss(real, fake) + trainer.perceptual(real, fake))
        fooling = tf.reduce_mean(losses.generator_loss(discriminator(fake)))
        loss = rebuilding + sum(vqvae.losses) + fooling
    trainer.optimizer.apply(tape.gradient(loss, vqvae.trainable_weights), vqvae.trainable_weights)
    return {"loss": rebuilding, "generator": fooling}


def one_at_a_time(captioner: CaptionTransformer, codes: np.ndarray) -> list[list[int]]:
    captions = []
    for grid in codes:
        tokens = [START]
        while len(tokens) < TOKENS:
            tokens.append(int(np.argmax(captioner((grid[None], np.array([tokens])))[0, -1])))
        captions.append(tokens)
    return captions


def caption_flop(captioner: CaptionTransformer, positions: int = 256) -> float:
    """Of the dense layers and the attention, with keys and values kept."""
    width, blocks = captioner.width, len(captioner.encoder_blocks)
    encoder = positions * (8 * width**2 + 2 * positions * width)
    decoder = TOKENS * (8 * width**2 + 2 * (positions + TOKENS) * width)
    return 2 * (blocks * (encoder + decoder) + TOKENS * width * captioner.vocabulary_size)


def main(way: str, folder: Path, batch: int) -> None:
    keras.utils.set_random_seed(0)
    vqvae, discriminator = VQVAE(attention=False), PatchGAN(average_logits=True)
    captioner = CaptionTransformer(max_tokens=TOKENS, mask_code_zero=True)
    captioner.to_logits.bias.assign(-1e9 * np.isin(np.arange(captioner.vocabulary_size), [END, PADDING]))
    images = np.stack([draw_patch(seed).image for seed in range(batch)]).astype(np.float32) / 127.5 - 1
    codes = np.random.default_rng(0).integers(2048, size=(CAPTION_BATCH, 16, 16), dtype=np.int32)
    if way == "prepare":
        vgg = keras.applications.VGG19(include_top=False, weights=None)
        vgg.save_weights(folder / "vgg.weights.h5")
        for name, network in {"vqvae": vqvae, "discriminator": discriminator, "vgg": vgg}.items():
            np.savez(folder / f"{name}.npz", *network.get_weights())
        np.savez(folder / "inputs.npz", images, codes[:batch])
        return
    if way == "authors":
        Upsample.call, GroupNorm.call = doubling_then_convolving, keras.layers.GroupNormalization.call

    trainer = VQGANTrainer(vqvae, discriminator, losses.PerceptualLoss("vgg19", folder / "vgg.weights.h5"))
    trainer.compile(keras.optimizers.Adam(2e-5, 0.5, 0.9))
    encode, decode = in_graph(vqvae.encode), in_graph(vqvae.decode)
    if way != "authors":
        step, caption, captioned = in_graph(trainer.train_step), captioner.generate, codes
    else:
        step, captioned = in_graph(lambda real: authors_step(trainer, real)), codes[:1]

        def caption(codes: np.ndarray) -> list[list[int]]:
            return one_at_a_time(captioner, np.asarray(codes))

    def train() -> list[list[float]]:
        logs = step(images)
        return [[logs["loss"], logs["generator"]]]

    tasks: dict[str, Task] = {
        "encode": (lambda: encode(images), batch),
        "decode": (lambda: decode(codes[:batch]), batch),
        "codes to caption": (lambda: caption(captioned), len(captioned)),
        "image to caption": (lambda: caption(encode(images)), batch),
        "train step": (train, batch),
    }
    serve(tasks, {"codes to caption": caption_flop(captioner)})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
