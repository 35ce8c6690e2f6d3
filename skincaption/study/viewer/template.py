"""A page as one piece of text, with the viewer's style and scripts and its own inside it."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any

import jinja2

_SCRIPTS = ("dom.js", "tip.js", "address.js", "gestures.js", "map.js", "overview.js", "strip.js")


def render(package: str, scripts: Sequence[str], data: dict[str, Any], **values: str) -> str:
    """Fill in `package`'s page.html. Its scripts share one scope, and find `data` there.

    The template gets `script_hash` for its content security policy, so that no other script can run.
    """
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, __package__)]
    environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    sources = [environment.get_template(name).render() for name in (*_SCRIPTS, *scripts)]
    script = "\n".join(['"use strict";', *sources])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("page.html")
    return page.render(data=data, script=script, script_hash=f"sha256-{digest}", **values)
