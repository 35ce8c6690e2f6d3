"""Train the network that finds the epidermis, in about six minutes on one core.

    python scripts/train_epidermis_judge DATA skincaption/slides/epidermis/judge.npz
    python scripts/train_epidermis_judge DATA FOLDS/bcc-1+bcc-2.npz --leave-out bcc-1 bcc-2

DATA holds real-skin/slides (each TIFF beside its reference lines), iec-generated and squamous, which
docs/tracing.md credits. `benchmarks/tracing.py --folds FOLDS` scores each slide by the weights that left it out.
"""

import argparse
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import joblib
import keras
import numpy as np
import sources
import tensorflow as tf
from examples import Examples, Stock
from keras import layers, ops

from skincaption.slides.epidermis import judge

# Rows, columns and batch size. Most of what matters is near the surface, so one batch in five is deep.
SHALLOW, DEEP = (192, 224, 12), (352, 192, 8)
# How well the reference lines are placed, in cells.
TOLERANCE = 1.3


@dataclass(frozen=True)
class Stage:
    """`repeated` is the share of examples, hardest first, that may be shown again."""

    steps: int
    rate: float
    repeated: float
    shares: dict[str, float]


KINDS = "skin", "generated", "synthetic", "synthetic skin", "margin", "cut", "upside down"
LEARNING = Stage(2000, 5e-3, 1, dict(zip(KINDS, (0.33, 0.14, 0.06, 0, 0.24, 0.21, 0.02), strict=True)))
REFINING = Stage(800, 6e-4, 0.5, dict(zip(KINDS, (0.26, 0.16, 0.04, 0.13, 0.24, 0.16, 0.01), strict=True)))


def gather(data: Path, left_out: list[str], cache: Path | None) -> Stock:
    paths = sorted((data / "real-skin/slides").glob("*.tiff"))
    if unknown := set(left_out) - {path.stem for path in paths}:
        raise SystemExit(f"{data} has no slide called {', '.join(sorted(unknown))}.")
    cached = joblib.Memory(cache, verbose=0).cache
    slides, tissues = zip(
        *(cached(sources.from_slide)(path) for path in paths if path.stem not in left_out), strict=True
    )
    return Stock(
        list(slides),
        list(tissues),
        cached(sources.synthetic)(),
        *cached(sources.generated)(data),
        cached(sources.cores)(data),
        cached(sources.mucosa)(data),
    )


def build(layer: Callable, last: layers.Conv2D) -> keras.Model:
    maps = keras.Input((None, None, judge.FEATURES))
    return keras.Model(
        maps, last(judge.network(maps, layer, lambda coarse, fine: layers.UpSampling2D()(coarse) + fine))
    )


def losses(log_odds: tf.Tensor, line: tf.Tensor) -> tf.Tensor:
    """One for each example. A column chooses a row or none; rows count as right by their nearness to the line."""
    has_line = ops.isfinite(line)
    rows = ops.arange(ops.shape(log_odds)[1], dtype="float32")[:, None]
    misses = ops.square((rows - ops.where(has_line, line, 0)[:, None]) / TOLERANCE) / 2
    right = ops.where(has_line, ops.logsumexp(log_odds - misses, axis=1), 0)
    return ops.mean(
        ops.where(ops.isnan(line), 0, ops.softplus(ops.logsumexp(log_odds, axis=1)) - right), axis=1
    )


def fit(model: keras.Model, stock: Stock, stage: Stage, rng: np.random.Generator) -> None:
    rate = keras.optimizers.schedules.CosineDecay(
        stage.rate / 50, stage.steps - 50, 0.01, warmup_target=stage.rate, warmup_steps=50
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05, beta_2=0.99, global_clipnorm=2)
    optimizer.build(model.trainable_variables)

    @tf.function
    def step(maps: tf.Tensor, line: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            each = losses(model(maps, training=True)[..., 0], line)
            mean = ops.mean(each)
        optimizer.apply(tape.gradient(mean, model.trainable_variables), model.trainable_variables)
        return each

    shallow, deep = (
        (Examples(stock, stage.shares, rows, columns, rng), size // 2, deque(maxlen=150 * size))
        for rows, columns, size in (SHALLOW, DEEP)
    )
    history = []
    for number in range(1, stage.steps + 1):
        # Making an example costs as much as learning from it, so half of each batch are recent ones again.
        examples, half, recent = shallow if number % 5 else deep
        fresh = [examples.draw() for _ in range(half)]
        again = [recent[one] for one in rng.integers(len(recent), size=half)] if recent else fresh
        each = step(*(np.array(part, "f4") for part in zip(*fresh, *again, strict=True))).numpy()[:half]
        recent.extend(fresh[one] for one in np.argsort(-each)[: round(stage.repeated * half)])
        history.append(each.mean())
        if number % 200 == 0:
            print(f"step {number}: loss {np.mean(history[-200:]):.3f}", flush=True)


def learn(stock: Stock, rng: np.random.Generator) -> list[np.ndarray]:
    """Each layer's kernel and bias, with its batch normalisation folded in."""
    hidden = []

    def layer(maps: keras.KerasTensor, channels: int, size: int, stride: int) -> keras.KerasTensor:
        convolution = layers.Conv2D(channels, size, stride, "same", use_bias=False)
        hidden.append((convolution, norm := layers.BatchNormalization(momentum=0.98)))
        return ops.relu(norm(convolution(maps)))

    last = layers.Conv2D(1, 1, bias_initializer=keras.initializers.Constant(-3))
    fit(build(layer, last), stock, LEARNING, rng)
    arrays = []
    for convolution, norm in hidden:
        gain, shift, mean, variance = norm.get_weights()
        gain = gain / np.sqrt(variance + norm.epsilon)
        arrays += [convolution.get_weights()[0] * gain, shift - mean * gain]
    return arrays + last.get_weights()


def refine(arrays: list[np.ndarray], stock: Stock, rng: np.random.Generator) -> list[np.ndarray]:
    """Go on without batch normalisation, as the network will be used."""
    model = build(
        lambda maps, channels, size, stride: layers.Conv2D(channels, size, stride, "same", activation="relu")(
            maps
        ),
        layers.Conv2D(1, 1),
    )
    model.set_weights(arrays)
    fit(model, stock, REFINING, rng)
    return model.get_weights()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--leave-out", nargs="+", default=[], metavar="SLIDE")
    parser.add_argument("--start-from", type=Path, help="Weights to refine, in place of the first stage.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="A folder in which to keep the strips between runs.")
    arguments = parser.parse_args()
    keras.utils.set_random_seed(arguments.seed)
    first, second = np.random.default_rng(arguments.seed).spawn(2)
    stock = gather(arguments.data, arguments.leave_out, arguments.cache)
    arrays = list(np.load(arguments.start_from).values()) if arguments.start_from else learn(stock, first)
    arrays = refine(arrays, stock, second)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(arguments.out, *(array.astype(np.float16) for array in arrays))


if __name__ == "__main__":
    main()
