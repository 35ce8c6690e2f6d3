"""Print docs/settings.md, from the descriptions of the settings and from the presets."""

import json
from collections.abc import Iterator

from skincaption.settings.config import Settings, presets, resolve_settings
from skincaption.settings.sections import Schedule

INTRODUCTION = """# Settings

Every key of a [settings file](training.md#settings). The default is the papers' value, which the preset `paper` keeps;
the next column has what other presets change. `"none"` switches an optional setting off.
`python scripts/settings_reference.py` makes this page.
"""


def shown(value: object) -> str:
    if isinstance(value, dict):
        return "[five](latent-space.md#concepts)"
    return f"`{json.dumps('none' if value is None else value)}`"


def table(section: type, values: dict[str, dict], described: set[str]) -> Iterator[str]:
    """A description that stands higher on the page is not repeated."""
    yield from ("| Key | Default | Presets | Meaning |", "|---|---|---|---|")
    for key, field in section.model_fields.items():
        if field.description is None:
            continue
        default, meaning = values["paper"][key], " ".join(field.description.split())
        changes = "; ".join(
            f"{name} {shown(one[key])}" for name, one in values.items() if one[key] != default
        )
        is_shared = key in Schedule.model_fields or key.startswith("augment")
        meaning = "As above" if is_shared and key in described else meaning
        yield f"| `{key}` | {shown(default)} | {changes} | {meaning} |"
        described.add(key)


def page() -> str:
    values, described = {name: resolve_settings(name).model_dump(mode="json") for name in presets()}, set()
    lines = [INTRODUCTION, *table(Settings, values, described)]
    for name, field in Settings.model_fields.items():
        if field.description is None:
            section = {preset: one[name] for preset, one in values.items()}
            lines += ["", f"## {name}", "", *table(field.annotation, section, described)]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
