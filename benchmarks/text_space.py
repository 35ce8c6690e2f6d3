"""The ARAE's samples on a corpus of templates, and its reconstruction and smoothness on ROCO's captions.

python benchmarks/text_space.py ROCO OUT [--parts templates,roco,stack,paper,penalty] [--seeds 1 2 3]
"""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import skincaption as sc
from skincaption.data.tables import read_caption_lines
from skincaption.synthetic import write_patches
from skincaption.text import END, PADDING, UNKNOWN

SMALL = {"length": 15, "min_count": 5, "batch_size": 64, "epochs": 10, "word_swap": 0.3}
# Chosen on a held-out tenth of the training file. A stronger pull of the critic undoes the copying.
STACK = SMALL | {
    "stack_start": True,
    "temperature": 0.15,
    "learning_rate": 3e-4,
    "epochs": 2,
    "encoder_weight": 0.001,
}
# The paper's 100 in 224,000 captions is about 5 in these. Six epochs are the fewest that the reference trains.
PAPER = {"min_count": 5, "epochs": 6}
# The reference's later form. Its own weight of the penalty does not carry over, so this has the textbook's.
PENALTY = PAPER | {
    "gradient_penalty": 10,
    "encoder_weight": 0.1,
    "more_rounds_from": [],
    "temperature": 1,
    "noise": 0.05,
    "noise_decay": 0.9995,
    "critic_learning_rate": 1e-4,
    "generator_learning_rate": 1e-4,
    "betas": [0.5, 0.999],
}
VARIANTS = {"with-critic": {}, "without-critic": {"critic_steps": 0}}


def reconstruction(space: sc.TextSpace, tokens: np.ndarray) -> dict[str, float]:
    """Shares of tokens. The plain figures never count an unknown word as right."""
    codes, wanted = space.network.encode(tokens), tokens[:, 1:]
    forced = np.argmax(space.network.logits(codes, tokens[:, :-1]), axis=-1) == wanted
    generated = np.asarray(space.network.generate(codes))[:, 1:] == wanted
    total = np.sum(wanted != PADDING)
    return {
        "teacher-forced": np.sum(forced & (wanted > UNKNOWN)) / total,
        "teacher-forced, unknown counted": np.sum(forced & (wanted != PADDING)) / total,
        "generated": np.sum(generated & (wanted > UNKNOWN)) / total,
        "unknown words": np.sum(wanted == UNKNOWN) / total,
    }


def roughness(space: sc.TextSpace, tokens: np.ndarray) -> np.ndarray:
    """Per sentence: how far one changed word moves its code, over the mean distance between unrelated codes."""
    rng, changed, words = np.random.default_rng(0), tokens.copy(), tokens[tokens > END]
    for row in changed:
        place = rng.integers(1, max(2, list(row).index(END)))
        row[place] = rng.choice(words[words != row[place]])
    codes, moved = (np.asarray(space.network.encode(rows)) for rows in (tokens, changed))
    return (
        np.linalg.norm(codes - moved, axis=1) / np.linalg.norm(codes - rng.permutation(codes), axis=1).mean()
    )


def templates(folder: Path, out: Path, seed: int) -> None:
    manifest = write_patches(out / "patches", 400, size=16)
    samples = sc.train(manifest, out / "run", "small", None, "arae", seed).text_space.sample(200, seed)
    vocabulary, corpus = sc.Vocabulary.load(), pd.read_csv(manifest)["caption"][:200]
    formed = [text for text in samples if text == vocabulary.format(vocabulary.parse(text).findings)]
    formed = [text for text in formed if len(vocabulary.parse(text).findings) == len(vocabulary.layers)]
    print(f"{len(formed)} of 200 well formed, {len(set(formed))} distinct; the corpus has {corpus.nunique()}")


def roco(preset: str, settings: dict, folder: Path, out: Path, seed: int) -> None:
    sentences, ratios = list(read_caption_lines(folder / "validation.txt")["caption"]), {}
    for name, changes in VARIANTS.items():
        started, config = time.process_time(), {"arae": settings | changes}
        space = sc.train(folder / "train.txt", out / name, preset, config, "arae", seed).text_space
        minutes = (time.process_time() - started) / 60
        tokens = space.tokenizer.rows(sentences, space.network.length)
        ratios[name] = roughness(space, tokens)
        scores = reconstruction(space, tokens) | {"roughness": ratios[name].mean(), "CPU minutes": minutes}
        print(name, pd.Series(scores).round(3).to_string(), *space.sample(4), sep="\n", flush=True)
    print("Roughness with the critic less without:", stats.ttest_rel(*ratios.values()).confidence_interval())


PARTS = {
    "templates": templates,
    "roco": partial(roco, "small", SMALL),
    "stack": partial(roco, "small", STACK),
    "paper": partial(roco, "paper", PAPER),
    "penalty": partial(roco, "paper", PENALTY),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("roco", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    for part, seed in product(arguments.parts.split(","), arguments.seeds):
        print(f"{part}, seed {seed}", flush=True)
        PARTS[part](arguments.roco, arguments.out / f"{part}-{seed}", seed)
