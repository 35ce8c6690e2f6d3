"""How the shipped model captions real tissue that it was not trained on. Every patch counts, sure or not.

python benchmarks/grading.py DATA OUT

OUT is the folder of scripts/shipped_model, or a new one. It gets a model for each real slide, which learnt to grade
the epidermis without that slide.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import skincaption as sc
from skincaption.data.augmentation import restained_and_rescanned
from skincaption.data.images import read_image
from skincaption.data.masks import DERMIS

sys.path.append(str(Path(__file__).parents[1] / "scripts/shipped_model"))
import runs
import sources
from manifests import HELD_OUT
from tissues import LAYERS, SIZE, density_of, glass_of

HIGH_GRADES = sources.VOCABULARY.layers[1].high_grades


def read(model: sc.Model, images: list) -> pd.DataFrame:
    captions = model.caption(images)
    return pd.DataFrame([one.findings for one in captions]).assign(
        high=[sum(one.probabilities["epidermis"][grade] for grade in HIGH_GRADES) for one in captions],
        flag=[one.flag for one in captions],
        dysplasia=model.concept_scores(images)["dysplasia"],
    )


def count(name: str, is_so: pd.Series) -> None:
    print(f"{name}: {is_so.sum()} of {len(is_so)}")


def grafted(image: np.ndarray, mask: np.ndarray, texture: str, rng: np.random.Generator) -> np.ndarray:
    """With a crop of the texture as its dermis, in a stain halfway between its own and the epidermis's."""
    y, x = rng.integers(SIZE, size=2)
    crop, glass = density_of(np.asarray(Image.open(texture))[y : y + SIZE, x : x + SIZE]), glass_of(image)
    host, share = density_of(image, glass), ndimage.uniform_filter((mask == DERMIS) * 1.0, 3)[..., None]
    crop *= np.sqrt(host[mask == 2].mean(axis=0) / crop.mean(axis=(0, 1)))
    return np.clip(glass * np.exp(-share * crop - (1 - share) * host), 0, 255).astype(np.uint8)


def of_other_laboratories(data: Path) -> pd.DataFrame:
    others = pd.concat(
        [
            sources.listed(data / "real-iec/grades.csv").rename(columns={"grade": "kind"}),
            sources.listed(data / "fields/patches.csv"),
        ],
        ignore_index=True,
    )
    return others.assign(is_lesion=others["kind"].isin(["high", "dysplasia"]))


def grades(model: sc.Model, data: Path, benign: pd.DataFrame) -> None:
    others = of_other_laboratories(data)
    said, is_lesion = read(model, list(others["image"])), others["is_lesion"]
    count("Lesions called moderate or worse", said["epidermis"][is_lesion].isin(HIGH_GRADES))
    print("  as", said["epidermis"][is_lesion].value_counts().to_dict())
    count("Mimics not called so", ~said["epidermis"][others["kind"] == "mimic"].isin(HIGH_GRADES))
    count(
        "Other low grades not called so",
        ~said["epidermis"][others["kind"].isin(["low", "tumour"])].isin(HIGH_GRADES),
    )
    count("Those of other laboratories flagged", said["flag"].notna())
    every, truth = pd.concat([said, benign]), [*is_lesion, *[False] * len(benign)]
    print({f"AUROC of {name}": round(roc_auc_score(truth, every[name]), 3) for name in ("high", "dysplasia")})


def dermises(model: sc.Model, data: Path) -> None:
    hosts, rng = (
        sources.outlined(data).query(f"slide in {HELD_OUT} and dermis == 'normal'"),
        np.random.default_rng(0),
    )
    images, masks = (
        [read_image(path) for path in hosts["image"]],
        [np.asarray(Image.open(path)) for path in hosts["mask"]],
    )
    before, textures = read(model, images), sources.textures(data).query(f"slide in {HELD_OUT}")
    for kind, finding in (("inflammation", "inflammation"), ("tumour", "abnormal")):
        crops = np.resize(textures.query("kind == @kind")["image"].to_numpy(), len(images))
        after = read(model, [grafted(*each, rng) for each in zip(images, masks, crops, strict=True)])
        count(f"Grafted {kind} named rightly", after["dermis"] == finding)
        count("  called inflamed or abnormal", after["dermis"].isin(["inflammation", "abnormal"]))
        for layer in LAYERS[:2]:
            count(f"  the {layer}'s sentence stays", after[layer] == before[layer])


def neighbours(model: sc.Model, data: Path, out: Path) -> None:
    """Whether `similar` goes by structure, among all the real patches."""
    others, skin = of_other_laboratories(data), sources.listed(data / "real-skin/manifest.csv")
    pd.concat([others, skin])[["image"]].to_csv(pool := out / "pool.csv", index=False)
    lesions = others["image"][others["is_lesion"]]
    nearest = pd.Series([model.similar(one, pool, k=2)["image"].iloc[1] for one in lesions])
    count("A lesion's nearest other patch is a lesion", nearest.isin(lesions))
    rng, some = np.random.default_rng(0), skin["image"][::8]
    found = [
        model.similar(restained_and_rescanned(read_image(one), rng), pool, k=1)["image"].iloc[0]
        for one in some
    ]
    count("A copy in another stain finds its original", some == found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    data, out, shipped = arguments.data.resolve(), arguments.out.resolve(), sc.load()
    models = {slide: runs.without_slide(slide, data, out) for slide in sources.SLIDES}
    rows = sources.listed(data / "real-skin/manifest.csv")
    parts = {
        slide: (models.get(slide, shipped), own["image"].map(read_image))
        for slide, own in rows.groupby("slide")
    }
    benign = pd.concat(
        read(model, [*images]).set_index(images.index) for model, images in parts.values()
    ).sort_index()
    for slide, own in benign.groupby(rows["slide"]):
        count(f"{slide}, benign, not called moderate or worse", ~own["epidermis"].isin(HIGH_GRADES))

    # The readers of keratin and dermis, and w, have seen the other four slides.
    rows, benign = (table[rows["slide"].isin(HELD_OUT)] for table in (rows, benign))
    count("Benign patches flagged", benign["flag"].notna())
    quiet = benign["dermis"][rows["dermis"] == "normal"]
    count("Quiet dermis called inflamed or abnormal", quiet.isin(["inflammation", "abnormal"]))
    count("Quiet dermis called displaced", quiet == "displaced")
    count("Keratin right", benign["keratin"] == rows["keratin"])
    count("The commonest keratin is right", rows["keratin"] == rows["keratin"].mode()[0])
    images = [read_image(path) for path in rows["image"]]
    plain, mirrored = (read(models["fasciitis"], [one[:, ::way] for one in images]) for way in (1, -1))
    count("The same caption when mirrored", (mirrored[list(LAYERS)] == plain[list(LAYERS)]).all(axis=1))
    grades(shipped, data, benign)
    dermises(models["fasciitis"], data)
    neighbours(shipped, data, out)
