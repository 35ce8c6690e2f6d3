"""The README of a model folder, made from the contents of its `model.json`."""

from collections.abc import Mapping
from typing import Any

from skincaption.settings.config import Settings


def model_card(settings: Settings, index: Mapping[str, Any]) -> str:
    history: dict[str, Any] = {split: len(images) for split, images in index["seen"].items()} | dict(
        index["history"]
    )
    parent, trained = history.get("parent_card"), history.get("trained", index["stages"])
    lines = [
        "# skincaption model",
        "",
        f"{index['notice']} Open it with `skincaption.load`.",
        "",
        f"Written by {index['written_by']}. {'Fine-tuned' if parent else 'Trained'} on {history['train']} images of "
        f"{settings.data.image_size} px; the weights were chosen on {history['validation']} others. `model.json` has "
        "the settings that differ from the defaults.",
    ]
    if index["framing"]:
        framing = ", ".join(f"{key} {value}" for key, value in index["framing"].items())
        lines += ["", f"Its patches were cut with {framing}, and `describe` cuts them so too."]
    if encoder := index["stages"].get("encoder"):
        lines += ["", f"It needs the encoder `{encoder['details']['name']}`, which is not in this folder."]
    lines += ["", "| Stage | Epoch kept | Validation |", "|---|---|---|"]
    for name, stage in index["stages"].items():
        details: Any = stage["details"] if name in trained else {"epoch": "from the parent model"}
        figures = ", ".join(f"{key} {value:.4g}" for key, value in details.get("validation", {}).items())
        lines.append(f"| {name} | {details.get('epoch', '')} | {figures} |")
    lines += [
        "",
        "These figures chose the weights, so they are optimistic, and token accuracy is not caption accuracy.",
        "Measure the model on test data with `skincaption evaluate`.",
    ]
    if parent:
        lines += [
            "",
            "## The parent model",
            "",
            "Its card follows. Its credits hold for this model, but not its figures.",
            "",
        ]
        lines += [f"> {line}".rstrip() for line in parent.splitlines()]
    return "\n".join(lines) + "\n"
