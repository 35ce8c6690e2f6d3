"""What earlier formats stored, brought up to the present one. No other file knows of them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skincaption.store.locations import model_folder

# Model format 1 and run format 2 left out each setting that had this value.
_OMITTED_DEFAULTS = Path(__file__).with_name("omitted_defaults.json")
# They bore on training alone, so a model computes the same without them.
_REMOVED_SETTINGS = {"vqgan": "adversarial_loss", "arae": "encoder_learning_rate"}


def migrated_model(index: dict[str, Any]) -> dict[str, Any]:
    """The contents of a `model.json`."""
    if index["format_version"] == 1:
        absent = {"notice": "For research, not diagnosis.", "subjects": {}, "framing": {}, "history": {}}
        index = absent | index | {"settings": _in_full(index.get("unused_settings", {}) | index["settings"])}
    return index


def migrated_run(index: dict[str, Any]) -> dict[str, Any]:
    """The contents of a `run.json`."""
    if index["format_version"] == 1:  # its preset "small" is that of the first shipped model
        first = json.loads((model_folder("shipped-1") / "model.json").read_text("utf-8"))
        return {"presets": {"small": migrated_model(first)["settings"]}, "shipped": "shipped-1"}
    if index["format_version"] == 2:
        return index | {"presets": {name: _in_full(changes) for name, changes in index["presets"].items()}}
    return index


def _in_full(changes: Mapping[str, Any]) -> dict[str, Any]:
    settings = json.loads(_OMITTED_DEFAULTS.read_text("utf-8"))
    for name, value in changes.items():
        settings[name] = settings[name] | value if isinstance(value, dict) else value
    for section, key in _REMOVED_SETTINGS.items():
        del settings[section][key]
    return settings
