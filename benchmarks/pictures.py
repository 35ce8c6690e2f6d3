"""How good the shipped model's pictures are, on the real slide that they never saw and on generated images.

python benchmarks/pictures.py DATA OUT [--model DIR] [--split validation] [--parts a,b]

OUT gets sheets of pictures. With `--split validation` the real patches are those of the two small sections.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from sklearn.metrics import pairwise_distances

import skincaption as sc
from skincaption.core.batches import map_batches
from skincaption.data.images import read_image, tile
from skincaption.metrics import baselines, kernel_distance
from skincaption.metrics.pixels import fidelity
from skincaption.study.evaluate.images import FeatureNetwork

VOCABULARY = sc.Vocabulary.load()
DINO = "hf://facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
MOST_EDITED, MOST_COMPARED, SHOWN = 20, 40, 6
# For each concept, its layer and how much of it a finding shows: the first phrase that the finding holds decides.
SCALES = {
    "keratin_thickness": ("keratin", {"thin": 0, "thick": 2, "": 1}),
    "parakeratosis": ("keratin", {"with parakeratosis": 1, "parakeratosis": 2, "": 0}),
    "dysplasia": ("epidermis", {"normal": 0, "mild": 1, "moderate": 2, "severe": 3, "full": 4}),
    "solar_damage": ("dermis", {"displaced": np.nan, "solar": 1, "": 0}),
    "inflammation": ("dermis", {"displaced": np.nan, "inflammation": 1, "": 0}),
}


@dataclass
class Sample:
    name: str
    images: np.ndarray
    captions: list[str]


def rows_of(data: Path, name: str) -> pd.DataFrame:
    rows = pd.read_csv(data / name / "manifest.csv")
    return rows.assign(image=[data / name / image for image in rows["image"]])


def samples(data: Path, split: str) -> list[Sample]:
    """Generated images come in fives that hardly differ, so one of each is taken."""
    real, generated = rows_of(data, "real-skin"), rows_of(data, "iec-generated")
    parts = {
        "real": real[real["slide"].isin(["fasciitis"] if split == "test" else ["skin", "44yr_4x"])],
        "generated": generated[generated["split"] == split][::5],
    }
    shuffled = {name: rows.sample(frac=1, random_state=0) for name, rows in parts.items()}
    return [
        Sample(name, np.stack([*map(read_image, rows["image"])]), list(rows["caption"]))
        for name, rows in shuffled.items()
    ]


def print_green(name: str, pictures: list[np.ndarray]) -> None:
    """Both stains absorb green most, so in H&E it is never clearly above red. Green or blue-green over 1% counts."""
    shares = np.array([np.mean(one[..., 1].astype(int) > one[..., 0].astype(int) + 10) for one in pictures])
    print(f"Green {name}: {np.sum(shares > 0.01)} of {len(shares)}")


def reconstructions(model: sc.Model, sample: Sample, data: Path, out: Path) -> None:
    images, copies = sample.images, model.reconstruct(sample.images)
    is_glass = ndimage.binary_erosion(images.min(axis=-1) > 205, np.ones((1, 9, 9)))
    casts = [
        np.abs((copy[glass].astype(float) - image[glass]).mean(axis=0)).max()
        for image, copy, glass in zip(images, copies, is_glass, strict=True)
        if glass.sum() > 1000
    ]
    print(
        f"SSIM {fidelity(images, copies)['ssim'].mean():.3f}; glass off by {np.mean(casts):.1f} of 255 levels"
    )
    edits, captions = [model.edit(image, "dysplasia", 0) for image in images], model.caption(images)
    same = np.mean([edit.caption.text == caption.text for edit, caption in zip(edits, captions, strict=True)])
    ssim = fidelity(images, np.stack([edit.image for edit in edits]))["ssim"].mean()
    print(f"An edit of 0: SSIM {ssim:.3f}, the same caption in {same:.1%}")
    rendered = model.render(model.embed(images[:SHOWN]))
    tile([images[:SHOWN], copies[:SHOWN], model.decode(model.encode(images[:SHOWN])), rendered]).save(
        out / f"reconstructions-{sample.name}.png"
    )


def edits(model: sc.Model, sample: Sample, data: Path, out: Path) -> None:
    """A patch can move if its own caption is not yet at that end of the scale, and shows the layer."""
    before, table, sheet = [one.findings for one in model.caption(sample.images)], {}, []
    edited: list[np.ndarray] = []
    for name, (layer, scale) in SCALES.items():

        def degree(findings: dict[str, str], layer: str = layer, scale: dict = scale) -> float:
            return next(value for phrase, value in scale.items() if phrase in findings[layer])

        sheet.append([])
        for sign, end in ((1, np.nanmax(list(scale.values()))), (-1, 0)):
            movable = [at for at, one in enumerate(before) if sign * (end - degree(one)) > 0][:MOST_EDITED]
            results = {at: model.edit(sample.images[at], name, sign * 2.0) for at in movable}
            pairs = [(before[at], edit.caption.findings) for at, edit in results.items()]
            edited += [edit.image for edit in results.values()]
            table[name, sign * 2] = {
                "n": len(pairs),
                "moves": 100
                * pd.Series([sign * (degree(new) - degree(old)) > 0 for old, new in pairs]).mean(),
                "others stay": 100
                * pd.Series([old | {layer: ""} == new | {layer: ""} for old, new in pairs]).mean(),
            }
            shown = [one for edit in list(results.values())[:2] for one in (edit.baseline_image, edit.image)]
            sheet[-1] += shown + [np.full_like(sample.images[0], 255)] * (4 - len(shown))
    print(pd.DataFrame(table).T.round(0).to_string())
    print_green("originals", list(sample.images))
    print_green("edits", edited)
    tile(sheet).save(out / f"edits-{sample.name}.png")


def distances(model: sc.Model, sample: Sample, data: Path, out: Path) -> None:
    images, first, network = (
        sample.images[:MOST_COMPARED],
        sc.load("shipped-1"),
        FeatureNetwork(DINO, None),
    )
    names = list(model.concepts)
    ways = {
        "rendered by shipped-1": lambda at: first.render(first.embed(images[at]))[0],
        "rendered": lambda at: model.render(model.embed(images[at]))[0],
        "edited": lambda at: (
            model.edit(images[at], names[at % len(names)], 2 * (-1) ** (at // len(names))).image
        ),
        "drawn": lambda at: model.draw(sample.captions[at], 1, seed=at)[0],
    }
    real = map_batches(network.extract, images, size=8)
    for name, make in ways.items():
        make(0)
        started = time.process_time()
        made = np.stack([make(at) for at in range(len(images))])
        seconds = (time.process_time() - started) / len(images)
        distance = kernel_distance(real, map_batches(network.extract, made, size=8), paired=True)
        print(f"{name}: kernel distance {distance:.2f}, {seconds:.2f} CPU seconds each", flush=True)


def thumbnails(images: list, side: int) -> np.ndarray:
    return (
        np.stack(
            [
                np.asarray(Image.fromarray(image).resize((side, side), Image.Resampling.BOX))
                for image in images
            ]
        )
        / 255
    )


def drawings(model: sc.Model, sample: Sample, data: Path, out: Path) -> None:
    drawn = [model.draw(caption, 1, seed=at)[0] for at, caption in enumerate(sample.captions)]
    print_green("drawings", drawn)
    tile(
        [
            [*sample.images[at : at + SHOWN]] if row % 2 == 0 else drawn[at : at + SHOWN]
            for row, at in enumerate([0, 0, SHOWN, SHOWN])
        ]
    ).save(out / f"drawings-{sample.name}.png")
    if sample.name == "real":
        return
    training = rows_of(data, "iec-generated").query("split == 'train'")
    images = [*map(read_image, training["image"])]
    known, asked = (
        pd.DataFrame([VOCABULARY.parse(text).findings for text in texts])
        for texts in (training["caption"], sample.captions)
    )

    def flat(pictures: list, side: int) -> np.ndarray:
        return thumbnails(pictures, side).reshape(len(pictures), -1)

    examples = baselines.thumbnails(images, 256)
    real = rows_of(data, "real-skin").query("slide not in ('fasciitis', 'skin', '44yr_4x')")
    images += [*map(read_image, real["image"])]
    seen = flat([*images, *(image[:, ::-1] for image in images)], 64).astype(np.float32)
    for name, pictures in {"the images themselves": list(sample.images), "drawn": drawn}.items():
        read = pd.DataFrame(
            baselines.regressed_findings(baselines.thumbnails(pictures, 256), examples, known)
        )
        right = (100 * (read == asked).mean()).round(1).to_dict()
        nearest = pairwise_distances(flat(pictures, 64).astype(np.float32), seen).min(axis=1)
        print(
            f"{name}: read back {right}, mean {np.mean(list(right.values())):.1f}%; to the nearest training image,"
        )
        print(f"  median {np.median(nearest):.2f} and least {nearest.min():.2f}")


PARTS = {part.__name__: part for part in (reconstructions, edits, distances, drawings)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--split", default="test", choices=["test", "validation"])
    parser.add_argument("--parts", default=",".join(PARTS))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    loaded = sc.load(arguments.model)
    for one in samples(arguments.data, arguments.split):
        for part in arguments.parts.split(","):
            print(f"\n{part}, {len(one.images)} {one.name} patches", flush=True)
            PARTS[part](loaded, one, arguments.data, arguments.out)
