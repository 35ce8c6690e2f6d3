"""The README of a model folder, made from the contents of its `model.json`."""

from collections.abc import Mapping
from typing import Any

from skincaption.settings.config import Settings


def model_card(settings: Settings, index: Mapping[str, Any]) -> str:
    size, seen = settings.data.image_size, index["seen"]
    lines = [
        "# skincaption model",
        "",
        f"{index['notice']} Open it with `skincaption.load`.",
        "",
        f"Written by {index['written_by']}. Trained on {len(seen['train'])} images of {size} px; the weights were "
        f"chosen on {len(seen['validation'])} others. `model.json` has the settings that differ from the defaults.",
        "",
        "| Stage | Epoch kept | Validation |",
        "|---|---|---|",
    ]
    for name, stage in index["stages"].items():
        details = stage["details"]
        figures = ", ".join(f"{key} {value:.4g}" for key, value in details.get("validation", {}).items())
        lines.append(f"| {name} | {details.get('epoch', '')} | {figures} |")
    lines += [
        "",
        "These figures chose the weights, so they are optimistic, and token accuracy is not caption accuracy.",
        "Measure the model on test data with `skincaption evaluate`.",
    ]
    return "\n".join(lines) + "\n"
