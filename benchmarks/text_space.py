"""Train the ARAE on ROCO's captions with and without its critic; measure reconstruction and smoothness.

python benchmarks/text_space.py ../shared/data/roco OUT
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import skincaption as sc
from skincaption.data.tables import read_caption_lines
from skincaption.metrics.agreement import grouped_mean
from skincaption.text.tokens import END, PADDING, UNKNOWN

SETTINGS = {"length": 15, "min_count": 5, "batch_size": 64, "epochs": 10, "word_swap": 0.3}
VARIANTS = {"with critic": {}, "without critic": {"critic_steps": 0}}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roco", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    sentences = list(read_caption_lines(arguments.roco / "validation.txt")["caption"])
    table, ratios = {}, {}
    for name, changes in VARIANTS.items():
        started, config = time.process_time(), {"arae": SETTINGS | changes}
        run = arguments.out / name.replace(" ", "_")
        space = sc.train(arguments.roco / "train.txt", run, "small", config, "arae").text_space
        minutes, tokens = (
            (time.process_time() - started) / 60,
            space.tokenizer.rows(sentences, space.network.length),
        )
        ratios[name] = roughness(space, tokens)
        table[name] = reconstruction(space, tokens) | {
            "roughness": ratios[name].mean(),
            "CPU minutes": minutes,
        }
        print(name, pd.Series(table[name]).round(3).to_string(), *space.sample(4), sep="\n", flush=True)
        print(*space.interpolate(*sentences[:2], steps=5), sep="\n", end="\n\n", flush=True)
    print("Roughness with the critic less without:", grouped_mean(np.subtract(*ratios.values()), sentences))


if __name__ == "__main__":
    main()
