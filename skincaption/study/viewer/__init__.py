"""What the report and the labelling page share: scripts, style and the colour of each finding."""

import base64
import colorsys
import hashlib
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from PIL import ImageColor

from skincaption.text.vocabulary import TissueLayer

_SCRIPTS = ("dom.js", "tip.js", "address.js", "gestures.js", "map.js", "overview.js", "strip.js")
_GRADES = ("#2c7bb6", "#7fd0c9", "#ffe14d", "#f58220", "#b2001e")
# No pinks or purples, which would be lost against the stain.
_DISTINCT = (
    *("#0072b2", "#009e73", "#e69f00", "#d55e00", "#8c6d31", "#56c8e9"),
    *("#9bd53c", "#e6da22", "#9e1b1b", "#1d3557", "#4d7000", "#c9a27e"),
)


def templates(package: str) -> jinja2.Environment:
    """Finds the files of `package`, and the viewer's."""
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, __package__)]
    return jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)


def render(package: str, scripts: Sequence[str], data: dict[str, Any], **values: str) -> str:
    """Fill in `package`'s page.html. Its scripts share one scope, and find `data` there.

    The template gets `script_hash` for its content security policy, so that no other script can run.
    """
    environment = templates(package)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    sources = [environment.get_template(name).render() for name in (*_SCRIPTS, *scripts)]
    script = "\n".join(['"use strict";', *sources])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("page.html")
    return page.render(data=data, script=script, script_hash=f"sha256-{digest}", **values)


def finding_colours(layer: TissueLayer) -> dict[str, str]:
    """Grades run from blue to red. Other terms each have a hue, and modifiers shade their term's colour.

    Colours depend on the vocabulary alone, so they are the same on every page.
    """
    if layer.graded:
        stops, places = np.linspace(0, 1, len(_GRADES)), np.linspace(0, 1, len(layer.terms))
        channels = np.array([ImageColor.getrgb(colour) for colour in _GRADES]).T
        bases = np.transpose([np.interp(places, stops, channel) for channel in channels])
    else:
        bases = np.resize([ImageColor.getrgb(colour) for colour in _DISTINCT], (len(layer.terms), 3))
    by_term = dict(zip(layer.terms, bases / 255, strict=True))
    return {
        finding: _shaded(by_term[term], modifiers, layer)
        for finding, (*modifiers, term) in layer.findings.items()
    }


def _shaded(base: np.ndarray, modifiers: list[str], layer: TissueLayer) -> str:
    """The first group of modifiers lightens and darkens in turn; later groups turn the hue a little."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*base)
    for number, group in enumerate(layer.modifiers):
        for place in (place for place, modifier in enumerate(group) if modifier in modifiers):
            sign, strength = (-1) ** place, 1 + place // 2
            if number == 0:
                lightness += ((sign > 0) - lightness) * (1 - 0.58**strength)
            else:
                hue += 0.022 * number * sign * strength
                saturation *= 0.7
    return (
        "#" + bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue % 1, lightness, saturation)).hex()
    )
