"""The ARAE captioner on MedPix, from DINOv2's features, cross-validated over all patients.

python benchmarks/alignment.py MEDPIX/manifest.csv OUT
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import skincaption as sc
from skincaption.data.images import read_batches
from skincaption.metrics import imageclef_bleu
from skincaption.metrics.agreement import grouped_mean
from skincaption.settings.config import resolve_settings
from skincaption.stages.encoders import Encoder, as_w

FOLDS, METHODS = 3, ("contrastive", "code")
SETTINGS = {"data": {"flips": False}, "arae": {"length": 24, "closing_rounds": 0}}
# A caption names one of these if it has its words, and none of the others'.
MODALITIES = {"CT": "ct|cect|cta|tomography", "MR": "mri?|mra|t1\\w*|t2\\w*|flair|dwi|gadolinium|weighted"}
BODY_PARTS = {
    "head": "brain|head|cereb\\w+|frontal|parietal|temporal|occipital|skull|orbit\\w*|sinus\\w*|pons|sella\\w*",
    "spine": "spine|spinal|vertebra\\w*|lumbar|disc|cord",
    "chest": "chest|lungs?|pulmonary|pleura\\w*|mediastin\\w+|hilar|cardiac|heart",
    "abdomen": "abdom\\w+|pelvi\\w+|liver|hepatic|kidneys?|renal|bowel|colon|pancrea\\w+|spleen|bladder|adrenal",
    "limb": "knee|femur|femoral|tibia\\w*|shoulder|humer\\w+|ankle|wrist|hip|tendon|menisc\\w+|foot|elbow",
}


def named(captions: pd.Series, kinds: dict[str, str]) -> pd.Series:
    has = pd.DataFrame(
        {name: captions.str.contains(rf"\b(?:{words})\b", case=False) for name, words in kinds.items()}
    )
    return has.idxmax(axis=1).where(has.sum(axis=1) == 1)


def write_features(images: list[Path], path: Path) -> None:
    settings = resolve_settings("small")
    encoder, size = Encoder("hf://facebook/dinov2-small", settings), settings.data.image_size
    features = [as_w(encoder.features(pixels, [])) for pixels in read_batches(images, size, 16)]
    np.savez(path, features=np.concatenate(features), images=[image.name for image in images])


def nearest_captions(table: pd.DataFrame, features: np.ndarray) -> np.ndarray:
    """That of the most similar image in the other folds."""
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    is_other = table["fold"].to_numpy()[:, None] != table["fold"].to_numpy()
    return table["caption"].to_numpy()[np.where(is_other, units @ units.T, -1).argmax(axis=1)]


def measures(said: pd.Series, table: pd.DataFrame) -> pd.DataFrame:
    """Naming no modality or body part is wrong. The true part is the one that the true caption names."""
    part = named(table["caption"], BODY_PARTS)
    return pd.DataFrame(
        {
            "ImageCLEF": [*map(imageclef_bleu, said, table["caption"])],
            "modality": named(said, MODALITIES) == table["modality"],
            "body part": (named(said, BODY_PARTS) == part).where(part.notna()),
        }
    ).astype(float)


def report(name: str, said: pd.Series, table: pd.DataFrame) -> None:
    """Captions are shuffled within each fold, five times."""
    scores, by_fold = measures(said, table), said.groupby(table["fold"])
    shuffled = [
        measures(by_fold.transform(np.random.default_rng(seed).permutation), table) for seed in range(5)
    ]
    leads = scores - sum(shuffled) / len(shuffled)
    print(
        f"{name}: {said.nunique() / len(said):.0%} distinct; a modality is named in "
        f"{named(said, MODALITIES).notna().mean():.0%}"
    )
    for measure in scores:
        known = scores[measure].notna()
        lead = grouped_mean(leads[measure][known].to_numpy(), list(table["group"][known]), worst=-1)
        interval = "{:.1f} ({:.1f} to {:.1f})".format(*(100 * lead[key] for key in ("value", "low", "high")))
        print(f"  {measure}: {scores[measure].mean():.1%} of {known.sum()}, lead {interval}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    rows, out, features = pd.read_csv(arguments.manifest), arguments.out, arguments.out / "dinov2.npz"
    out.mkdir(parents=True, exist_ok=True)
    if not features.exists():
        write_features([arguments.manifest.parent / image for image in rows["image"]], features)
    for method in METHODS:
        if method != METHODS[0] and not (out / method).exists():  # the methods share each fold's text model
            shutil.copytree(out / METHODS[0], out / method, ignore=shutil.ignore_patterns("alignment"))
        config = SETTINGS | {"alignment": {"method": method}}
        scores = sc.crossval(
            arguments.manifest, out / method, FOLDS, "small", config, "arae,alignment", encoder=features
        )
        table = rows[["image", "modality"]].merge(scores.predictions, on="image", validate="1:1")
        own = scores.results["captions"]["methods"]["arae"]["lead_over_shuffled"]["imageclef_bleu"]
        print("The lead that crossval reports:", own)
        report(method, table["arae"].fillna(""), table)
    report("nearest image", pd.Series(nearest_captions(table, np.load(features)["features"])), table)
    report("true captions", table["caption"], table)
