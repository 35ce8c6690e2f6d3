"""The README's fine-tuning on 100 real patches, and what the shipped model learns and keeps when tuned.

python benchmarks/fine_tuning.py DATA OUT [--model DIR] [--parts a,b]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import skincaption as sc

VOCABULARY = sc.Vocabulary.load()
ADDED = """"carcinoma" = "shows"

[[layers]]
name = "margin"
subject = "The margin"
terms = { "clear" = "is", "involved" = "is" }
"""


def real_patches(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "real-skin/manifest.csv").sample(100, random_state=0)
    return rows.assign(image=[str(data / "real-skin" / image) for image in rows["image"]])[
        ["image", "slide", "caption"]
    ]


def tuned_on(rows: pd.DataFrame, start: sc.Model, out: Path, config: dict | None = None) -> sc.Model:
    rows.to_csv(out.with_suffix(".csv"), index=False)
    started = time.process_time()
    model = sc.train(out.with_suffix(".csv"), out, None, config, "captioner", start_from=start)
    print(f"{time.process_time() - started:.0f} CPU seconds")
    return model


def lesions_found(model: sc.Model, data: Path) -> str:
    lesions = pd.read_csv(data / "real-iec/grades.csv").query("grade == 'high'")["image"]
    grades = [
        one.findings["epidermis"] for one in model.caption([data / "real-iec" / one for one in lesions])
    ]
    return f"real-iec: {sum(not grade.startswith(('normal', 'mild')) for grade in grades)} of {len(grades)}"


def benign(start: sc.Model, data: Path, out: Path) -> None:
    rows = pd.read_csv(data / "iec-generated/manifest.csv").query("split == 'test'")[::5]
    truth = pd.DataFrame([VOCABULARY.parse(text).findings for text in rows["caption"]])
    for name, model in {"shipped": start, "tuned": tuned_on(real_patches(data), start, out)}.items():
        said = pd.DataFrame(
            [one.findings for one in model.caption([data / "iec-generated" / one for one in rows["image"]])]
        )
        print(
            name,
            "on generated test images:",
            (100 * (said == truth).mean()).round().to_dict(),
            lesions_found(model, data),
        )


def with_tumour(data: Path, out: Path) -> pd.DataFrame:
    """Every other patch has another patient's carcinoma in place of its dermis. Two slides are tested."""
    rows, cores = real_patches(data), sorted((data / "squamous/carcinoma").glob("*_0.jpg"))
    rows["is_tumour"] = np.arange(len(rows)) % 2 == 0
    for number, core in zip(rows.index[rows["is_tumour"]], cores, strict=False):
        patch = Image.open(rows["image"][number])
        patch.paste(Image.open(core).crop((183, 230, 329, 282)).resize((256, 91)), (0, 165))
        patch.save(path := out.with_name(f"tumour-{number}.png"))
        rows.loc[number, "image"] = str(path)
    return rows.assign(
        split=rows["slide"]
        .map({"morphea": "test", "fistula": "test", "molluscum": "validation"})
        .fillna("train")
    )


def new_words(start: sc.Model, data: Path, out: Path) -> None:
    rows, vocabulary = with_tumour(data, out), out.with_suffix(".toml")
    vocabulary.write_text((Path(sc.__file__).parent / "text/skin_vocabulary.toml").read_text() + ADDED)
    involved = rows["caption"].str.replace(
        r"The dermis.*", "The dermis shows carcinoma. The margin is involved.", regex=True
    )
    rows["caption"] = involved.where(rows["is_tumour"], rows["caption"] + " The margin is clear.")
    model, tested = (
        tuned_on(rows, start, out, {"data": {"vocabulary": vocabulary}}),
        rows.query("split == 'test'"),
    )
    said = pd.DataFrame([one.findings for one in model.caption(tested["image"])], tested.index)
    for layer, finding in (("dermis", "carcinoma"), ("margin", "involved")):
        print(
            f"{finding}: right in {((said[layer] == finding) == tested['is_tumour']).sum()} of {len(tested)}"
        )
    print(lesions_found(model, data))


def free_text(start: sc.Model, data: Path, out: Path) -> None:
    rows = with_tumour(data, out)
    rows["caption"] = np.where(
        rows["is_tumour"], "Invasive squamous carcinoma lies below.", "Benign skin, with no tumour."
    )
    model, tested = tuned_on(rows, start, out), rows.query("split == 'test'")
    print(
        f"word for word in {(tested['caption'] == [*map(str, model.caption(tested['image']))]).sum()} of {len(tested)}"
    )


PARTS = {part.__name__: part for part in (benign, new_words, free_text)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--parts", default=",".join(PARTS))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts.split(","):
        print(part, flush=True)
        PARTS[part](sc.load(arguments.model), arguments.data.resolve(), arguments.out.resolve() / part)
