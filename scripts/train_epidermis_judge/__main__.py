"""Train the network that finds the epidermis, in a few minutes on one core.

    python scripts/train_epidermis_judge DATA skincaption/slides/epidermis/judge.npz
    python scripts/train_epidermis_judge DATA FOLDS/bcc-1+bcc-2.npz --leave-out bcc-1 bcc-2

DATA holds real-skin/slides (each TIFF beside its reference lines), iec-generated and squamous, which
docs/tracing.md credits. `benchmarks/tracing.py --folds FOLDS` scores each slide by the weights that left it out.
"""

import argparse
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
from skincaption.training.trainer import ConvolutionMuon

# Rows, columns, batch size and count. Most of what matters is near the surface, so one batch in five is deep.
SHAPES = (192, 224, 12, 20_000), (352, 192, 8, 3_400)
SHARES = {
    "skin": 0.32,
    "generated": 0.14,
    "synthetic": 0.04,
    "synthetic skin": 0.04,
    "margin": 0.25,
    "cut": 0.19,
    "upside down": 0.02,
}
# The last steps dwell on hard examples, and use batch normalisation as it will be folded in.
STEPS, LAST_STEPS = 3000, 750
RATE = 6e-3
# How well the reference lines are placed, in cells.
TOLERANCE = 1.3


@dataclass(frozen=True)
class Pool:
    """Examples of one shape. `uses` marks, for each, the real slides that went into it."""

    maps: np.ndarray
    lines: np.ndarray
    uses: np.ndarray


def make_pools(data: Path, slides: list[Path], seed: int, cache: Path | None) -> list[tuple[np.ndarray, ...]]:
    """The fields of a `Pool` for each shape. An example costs more to make than to learn, so folds share them."""
    cached = joblib.Memory(cache, verbose=0).cache
    outlines, tissues = zip(*map(cached(sources.from_slide), slides), strict=True)
    stock = Stock(
        list(outlines),
        list(tissues),
        cached(sources.synthetic)(),
        *map(np.concatenate, zip(cached(sources.generated)(data), cached(sources.drawn)(), strict=True)),
        cached(sources.cores)(data),
        cached(sources.mucosa)(data),
    )
    rng, pools = np.random.default_rng(seed), []
    for rows, columns, _, count in SHAPES:
        examples = Examples(stock, SHARES, rows, columns, rng)
        maps = np.empty((count, rows // 4, columns // 4, judge.FEATURES), "f2")
        lines, uses = np.empty((count, columns // 8), "f4"), np.empty((count, len(slides)), bool)
        for number in range(count):
            maps[number], lines[number], uses[number] = examples.draw()
        pools.append((maps, lines, uses))
    return pools


def losses(log_odds: tf.Tensor, line: tf.Tensor) -> tf.Tensor:
    """One for each example. A column chooses a row or none; rows count as right by their nearness to the line."""
    has_line = ops.isfinite(line)
    rows = ops.arange(ops.shape(log_odds)[1], dtype="float32")[:, None]
    misses = ops.square((rows - ops.where(has_line, line, 0)[:, None]) / TOLERANCE) / 2
    right = ops.where(has_line, ops.logsumexp(log_odds - misses, axis=1), 0)
    return ops.mean(
        ops.where(ops.isnan(line), 0, ops.softplus(ops.logsumexp(log_odds, axis=1)) - right), axis=1
    )


def fit(model: keras.Model, pools: list[Pool], is_left_out: np.ndarray, rng: np.random.Generator) -> None:
    rate = keras.optimizers.schedules.CosineDecay(
        RATE / 50, STEPS - 50, 0.01, warmup_target=RATE, warmup_steps=50
    )
    optimizer = ConvolutionMuon(rate, beta_1=0.9, beta_2=0.99, weight_decay=0.1, global_clipnorm=2)
    optimizer.exclude_from_weight_decay([one for one in model.trainable_variables if one.ndim == 1])
    optimizer.build(model.trainable_variables)

    @tf.function
    def step(maps: tf.Tensor, line: tf.Tensor, training: bool) -> tf.Tensor:
        with tf.GradientTape() as tape:
            each = losses(model(ops.cast(maps, "float32"), training=training)[..., 0], line)
            mean = ops.mean(each)
        optimizer.apply(tape.gradient(mean, model.trainable_variables), model.trainable_variables)
        return each

    orders = [rng.permutation(np.flatnonzero(~pool.uses[:, is_left_out].any(axis=1))) for pool in pools]
    latest, shown, history = [np.ones(len(pool.maps)) for pool in pools], [0] * len(pools), []
    for number in range(1, STEPS + 1):
        shape = int(number % 5 == 0)
        pool, order, size = pools[shape], orders[shape], SHAPES[shape][2]
        if is_early := number <= STEPS - LAST_STEPS:
            batch = order.take(shown[shape] + np.arange(size), mode="wrap")
            shown[shape] += size
        else:
            hardness = latest[shape][order].clip(0.25, 1)
            batch = rng.choice(order, size, p=hardness / hardness.sum())
        latest[shape][batch] = step(pool.maps[batch], pool.lines[batch], is_early).numpy()
        history.append(latest[shape][batch].mean())
        if number % 250 == 0:
            print(f"step {number}: loss {np.mean(history[-250:]):.3f}", flush=True)


def learn(pools: list[Pool], is_left_out: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Each layer's kernel and bias, with its batch normalisation folded in."""
    hidden = []

    def layer(maps: keras.KerasTensor, channels: int, size: int, stride: int) -> keras.KerasTensor:
        convolution = layers.Conv2D(channels, size, stride, "same", use_bias=False)
        hidden.append((convolution, norm := layers.BatchNormalization(momentum=0.98)))
        return ops.relu(norm(convolution(maps)))

    maps = keras.Input((None, None, judge.FEATURES))
    cells = judge.network(maps, layer, lambda coarse, fine: layers.UpSampling2D()(coarse) + fine)
    last = layers.Conv2D(1, 1, bias_initializer=keras.initializers.Constant(-3))
    fit(keras.Model(maps, last(cells)), pools, is_left_out, rng)
    arrays = []
    for convolution, norm in hidden:
        gain, shift, mean, variance = norm.get_weights()
        gain = gain / np.sqrt(variance + norm.epsilon)
        arrays += [convolution.get_weights()[0] * gain, shift - mean * gain]
    return arrays + last.get_weights()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--leave-out", nargs="+", default=[], metavar="SLIDE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--cache", type=Path, help="A folder in which to keep the examples, 4 GB, between runs."
    )
    arguments = parser.parse_args()
    slides = sorted((arguments.data / "real-skin/slides").glob("*.tiff"))
    names = [slide.stem for slide in slides]
    if unknown := set(arguments.leave_out) - set(names):
        parser.error(f"{arguments.data} has no slide called {', '.join(sorted(unknown))}.")
    made = joblib.Memory(arguments.cache, verbose=0, mmap_mode="r").cache(make_pools)
    pools = [Pool(*fields) for fields in made(arguments.data, slides, arguments.seed, arguments.cache)]
    keras.utils.set_random_seed(arguments.seed)
    arrays = learn(pools, np.isin(names, arguments.leave_out), np.random.default_rng(arguments.seed))
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(arguments.out, *(array.astype(np.float16) for array in arrays))


if __name__ == "__main__":
    main()
