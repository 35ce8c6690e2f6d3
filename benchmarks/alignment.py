"""Align MedPix images to one ARAE in each way, and score each beside the baselines.

The validation lead chooses among them. The other columns are of the test split.

python benchmarks/alignment.py ../shared/data/medpix/manifest.csv OUT
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd

import skincaption as sc
from skincaption.workflows.evaluate.captions import caption_scores
from skincaption.workflows.evaluate.predictions import add_baselines, predict
from skincaption.workflows.evaluate.selection import Selection, select

SETTINGS = {
    "data": {"flips": False},
    "vqgan": {"epochs": 1},
    "arae": {
        "length": 24,
        "min_count": 4,
        "width": 64,
        "noise": 0.25,
        "noise_decay": 1,
        "code_gain": 3,
        "critic_learning_rate": 1e-4,
        "generator_learning_rate": 5e-4,
        "batch_size": 32,
        "epochs": 16,
    },
    "alignment": {"epochs": 4, "filters": 8},
}
VARIANTS = {
    "method 1 (code)": {"method": "code"},
    "method 2 (decoded)": {"method": "decoded"},
    "contrastive": {"method": "contrastive"},
    "contrastive, VQ-GAN features": {"method": "contrastive", "source": "vqgan"},
}


def cell(score: dict[str, float]) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*(100 * score[key] for key in ("value", "low", "high")))


def scores_on(model: sc.Model, part: Selection) -> dict:
    predictions = predict(model, part.manifest, part.captioned)
    add_baselines(predictions, model, part.manifest, part.captioned, part.training.query("caption != ''"))
    return caption_scores(part.manifest, part.captioned, predictions)["methods"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    base, selections, table = arguments.out / "base", {}, {}
    sc.train(arguments.manifest, base, "tiny", SETTINGS, "vqgan,arae")
    for number, (name, changes) in enumerate(VARIANTS.items()):
        run, config = arguments.out / str(number), SETTINGS | {"alignment": SETTINGS["alignment"] | changes}
        if not run.exists():
            shutil.copytree(base, run)
        model = sc.train(arguments.manifest, run, "tiny", config, "alignment")
        for split in ("validation", "test"):
            selections[split] = selections.get(split) or select(arguments.manifest, [model], split)
        validation, methods = (scores_on(model, part) for part in selections.values())
        scores = methods.pop("arae")
        table[name] = {
            "validation lead": cell(validation["arae"]["lead_over_shuffled"]["imageclef_bleu"]),
            "ImageCLEF": cell(scores["imageclef_bleu"]),
            "shuffled": cell(methods.pop("arae, shuffled images")["imageclef_bleu"]),
            "lead": cell(scores["lead_over_shuffled"]["imageclef_bleu"]),
            "distinct": f"{scores['distinct']:.1%}",
        }
        print(name, table[name], flush=True)
    for name, scores in methods.items():
        table[name] = {"ImageCLEF": cell(scores["imageclef_bleu"]), "distinct": f"{scores['distinct']:.1%}"}
    print(pd.DataFrame(table).T.to_string(na_rep=""))


if __name__ == "__main__":
    main()
