"""What the page can ask for. No route takes a path: images and slides go by their names in the manifest."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from flask import Flask, Response, abort, request, send_from_directory
from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from skincaption.core import files
from skincaption.core.errors import InputError, ModelError
from skincaption.data.images import data_url, read_image
from skincaption.slides.patches.job import cut_from, digest
from skincaption.study.label.layout import finding_keys, page_slides, slide_map
from skincaption.study.label.manifest import MAX_TEXT, Change, LiveManifest, Snapshot
from skincaption.study.label.suggestions import Suggester
from skincaption.study.label.tissue import Tiles
from skincaption.study.records import SlidePictures
from skincaption.study.viewer import finding_colours, render

_SCRIPTS = (
    *("outbox.js", "labels.js", "suggestions.js", "editing.js"),
    *(
        "palette.js",
        "typing.js",
        "counts.js",
        "alerts.js",
        "tissue.js",
        "sliders.js",
        "keyboard.js",
        "page.js",
    ),
)
_SIDE_PX = 1024


class _Sync(BaseModel):
    version: str
    changes: list[Change]
    place: str = ""


class _Edit(BaseModel):
    image: str
    amounts: dict[str, Annotated[float, Field(ge=-3, le=3)]]


def new_app(manifest: LiveManifest, suggester: Suggester, tiles: Tiles) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = 64 * 2**20
    # The image that was last chosen is kept in the user's cache, since others may share the folder.
    page_id = digest(str(manifest.path.resolve()), manifest.rater)[:16]
    bookmark = platformdirs.user_cache_path("skincaption") / "places" / page_id

    @app.get("/<token>/")
    def page() -> str:
        place = bookmark.read_text("utf-8") if bookmark.exists() else ""
        data = _page_data(manifest) | {"id": page_id, "place": place}
        return render(__package__, _SCRIPTS, data, title=manifest.path.resolve().parent.name)

    @app.post("/<token>/sync")
    def sync() -> dict[str, Any]:
        asked = _Sync.model_validate_json(request.get_data())
        if asked.place:
            with suppress(OSError, InputError):  # a full or read-only home must not stop the saving
                files.write_text(bookmark, asked.place)
        refused = manifest.apply(asked.changes) if asked.changes else []
        now = manifest.snapshot()
        return {"refused": refused, "state": _state(now) if now.version != asked.version else None}

    @app.get("/<token>/suggestions")
    def suggestions() -> dict[str, Any]:
        latest = suggester.ask(request.args.get("near", 0, int))
        return {} if str(latest["version"]) == request.args.get("version") else latest

    def listed(image: str) -> str:
        return image if image in manifest.images else abort(404)

    @app.get("/<token>/map")
    def map_() -> dict[str, Any]:
        rows = manifest.snapshot().rows
        rows = rows[rows["slide"] == request.args["slide"]]
        drawn, images = slide_map(manifest.path.parent, rows), rows["image"].tolist()
        if not images or not (scan := manifest.study.scan(images[0])):
            return drawn
        stored = SlidePictures.read(manifest.study.path, cut_from(images[0]))
        outlines = {image: one.outlines for image, one in stored.pictures.items()} if stored else {}
        return drawn | tiles.about(scan) | {"outlines": outlines}

    @app.get("/<token>/image")
    def image() -> Response:
        """Decoded and encoded again, so that TIFF shows, and a file that is no picture is never sent."""
        picture = Image.fromarray(read_image(manifest.image_path(listed(request.args["name"]))))
        picture.thumbnail((_SIDE_PX, _SIDE_PX))
        return _jpeg(picture)

    @app.get("/<token>/tile/<int:halvings>/<int:column>/<int:row>")
    def tile(halvings: int, column: int, row: int) -> Response:
        """Of the slide that the named image was cut from."""
        scan = manifest.study.scan(listed(request.args["name"])) or abort(404)
        return _jpeg(tiles.tile(scan, halvings, column, row) or abort(404))

    @app.get("/<token>/openseadragon.js")
    def openseadragon() -> Response:
        return send_from_directory(Path(__file__).with_name("openseadragon"), "openseadragon.min.js")

    @app.post("/<token>/edit")
    def edit() -> dict[str, str]:
        asked = _Edit.model_validate_json(request.get_data())
        edited = suggester.edit(manifest.image_path(listed(asked.image)), asked.amounts)
        return {"image": data_url(Image.fromarray(edited.image), "png"), "caption": str(edited.caption or "")}

    @app.errorhandler(InputError)
    @app.errorhandler(ModelError)
    def explain(error: InputError | ModelError) -> Response:
        return Response(str(error), 409, mimetype="text/plain")

    @app.errorhandler(ValidationError)
    def refuse(error: ValidationError) -> Response:
        return Response(str(error), 400, mimetype="text/plain")

    return app


def _jpeg(picture: Image.Image) -> Response:
    picture.save(buffer := io.BytesIO(), "jpeg", quality=95, subsampling=0)
    return Response(buffer.getvalue(), 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")


def _page_data(manifest: LiveManifest) -> dict[str, Any]:
    now, layers = manifest.snapshot(), manifest.vocabulary.layers
    return {
        "rater": manifest.rater,
        "longestText": MAX_TEXT,
        "fields": manifest.form.fields,
        "layers": [
            {
                "name": layer.name,
                "terms": list(layer.terms),
                "verbs": layer.terms,
                "modifiers": layer.modifiers,
                "findings": list(layer.findings.items()),
                "colours": finding_colours(layer),
                "keys": keys,
            }
            for layer, keys in zip(layers, finding_keys(layers), strict=True)
        ],
        "slides": page_slides(now.rows),
        "state": _state(now),
    }


def _state(now: Snapshot) -> dict[str, Any]:
    names = "version", "layout", "labels", "disputes", "overwritten", "unchecked"
    return {name: getattr(now, name) for name in names}
