"""Train on synthetic skin, then check captions, concepts and edits against the truth.

python benchmarks/synthetic_truth.py OUT [--split validation]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier

import skincaption as sc
from skincaption.data.manifest import Manifest, read_manifest
from skincaption.stages.captioner import Captioner
from skincaption.stages.concepts import concept_classes
from skincaption.stages.latent import LatentSpace
from skincaption.synthetic import write_patches

PATCHES, SIZE = 4000, 64
CONFIG = {"vqgan": {"epochs": 4}}
KERATIN = 1


def degree(concept: str, finding: str) -> float:
    """How much of a concept a finding shows. NaN, which is never a move in the right direction, if it says nothing."""
    scales = {
        "keratin_thickness": {"thin": 0, "thick": 2, "": 1},
        "parakeratosis": {"with parakeratosis": 1, "parakeratosis": 2, "keratosis": 0},
        "dysplasia": {"normal": 0, "mild": 1, "moderate": 2, "severe": 3, "full": 4},
        "solar_damage": {"normal": 0, "solar": 1},
        "inflammation": {"normal": 0, "inflammation": 1},
    }
    return next((value for words, value in scales[concept].items() if words in finding), np.nan)


class KeratinRuler:
    """Counts keratin pixels, by a classifier of pixel colours that has learnt from the true masks."""

    def __init__(self, model: sc.Model, manifest: Manifest) -> None:
        rows = manifest.rows[manifest.rows["split"] == "train"][:150]
        masks = np.stack([np.asarray(Image.open(manifest.path.parent / mask)) for mask in rows["mask"]])
        reconstructions = model.decode(model.encode(list(rows["path"])))
        self._classifier = HistGradientBoostingClassifier(max_iter=40, random_state=0)
        self._classifier.fit(self._features(reconstructions), masks.ravel() == KERATIN)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Mean thickness in pixels."""
        return self._classifier.predict(self._features(images)).reshape(len(images), -1).sum(axis=1) / SIZE

    @staticmethod
    def _features(images: np.ndarray) -> np.ndarray:
        depth = np.broadcast_to(np.arange(SIZE)[:, None, None], (*images.shape[:3], 1))
        return np.concatenate([images, np.diff(images.astype(int), axis=-1), depth], axis=-1).reshape(-1, 6)


def edit_table(model: sc.Model, manifest: Manifest, split: str, amount: float | None) -> pd.DataFrame:
    """Each negative patch is edited up, and each positive patch down, by `amount`.

    None means the distance between the two classes: their mean scores on training patches.
    """
    rows, ruler, table = manifest.rows[manifest.rows["split"] == split], KeratinRuler(model, manifest), {}
    training = manifest.rows[manifest.rows["split"] == "train"][:800]
    latents, known = model.embed(list(rows["path"])), model.concept_scores(list(training["path"]))

    # What `Model.edit` does, a batch at a time.
    def findings(codes: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame([caption.findings for caption in model.stage(Captioner).caption(codes)])

    baseline_codes = model.stage(LatentSpace).codes(latents)
    baseline = findings(baseline_codes)
    for name, definition in model.settings.concepts.define.items():
        classes = concept_classes(definition, manifest.findings.loc[rows.index], manifest.vocabulary)
        means = (
            known[name]
            .groupby(concept_classes(definition, manifest.findings.loc[training.index], manifest.vocabulary))
            .mean()
        )
        size = amount or round(float(means[1] - means[0]), 1)
        for chosen, sign in ((classes == 0, 1), (classes == 1, -1)):
            codes = model.stage(LatentSpace).codes(
                latents[chosen] + sign * size * model.concepts[name].direction
            )
            after, before = findings(codes), baseline[chosen].reset_index(drop=True)
            new, old = (
                np.array([degree(name, f) for f in side[definition.layer]]) for side in (after, before)
            )
            table[name, sign * size] = scores = {
                "n": len(codes),
                "own finding moves": np.mean(sign * (new - old) > 0),
                "other layers stay": (after == before).drop(columns=definition.layer).all(axis=1).mean(),
            }
            if name == "keratin_thickness":
                change = ruler(model.decode(codes)) - ruler(model.decode(baseline_codes[chosen]))
                scores |= {"pixels move": np.mean(sign * change > 1), "median change, px": np.median(change)}
    return pd.DataFrame(table).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    path = arguments.out / "synthetic" / "manifest.csv"
    if not path.exists():
        write_patches(path.parent, PATCHES, SIZE)
    model = sc.train(path, arguments.out / "run", "tiny", CONFIG)
    print(sc.evaluate(path, model, arguments.split, arguments.out / "evaluation"), end="\n\n")
    for amount in (None, 2.0):
        print(edit_table(model, read_manifest(path), arguments.split, amount).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
