"""Opening a folder that version 0.1 or 0.2 cut or described. Its manifest and its own records are left as they are."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skincaption.core import files
from skincaption.core.progress import DataWarning
from skincaption.data.sheet import Sheet, lock_for
from skincaption.data.tables import read_table
from skincaption.slides.patches.chart import Place, SlideChart
from skincaption.slides.patches.job import Cells, Cut, cut_from, record_file
from skincaption.study.records import (
    DIGESTS_FILE,
    FACTS_FILE,
    NUMBER,
    Facts,
    Member,
    ModelFacts,
    Reading,
    Readings,
    reading_recipe,
)
from skincaption.text.vocabulary import Vocabulary

_FINGERPRINT = "unknown"
_PLACE_COLUMNS = ("line", "x", "y", "angle", "position_um", "field_um")
_CUT_AGAIN = (
    "an earlier version cut it, so its gaps were not looked for and {}. Cut it again; what was typed is kept."
)


def upgrade(folder: Path) -> None:
    """Write the records that the folder lacks. `Facts` comes last, so an upgrade that is killed starts again."""
    by_slide = defaultdict(list)
    for row in Sheet(folder / "manifest.csv").records().values():
        if (name := cut_from(row["image"])) and row.get("source_id"):
            by_slide[name].append(row | {"image": row["image"].replace("\\", "/")})
    if not by_slide:
        return
    with lock_for(folder / "manifest.csv"):
        if (folder / FACTS_FILE).exists():
            return
        facts = Facts()
        described = [row for rows in by_slide.values() for row in rows if row.get("model_caption")]
        if described:
            facts.model, facts.vocabulary = _model(folder, described), _vocabulary(described)
        cohort = _json(folder / ".slides/cohort.json").get("members", [])
        for name, rows in by_slide.items():
            record = _json(record_file(folder, name, "cut").with_suffix("").with_suffix(".json"))
            listed = next((one for one in cohort if one["name"] == name and not one["error"]), record)
            written = next(iter(record.get("kept", {}).values()), listed.get("columns", {}))
            member = Member(name=name, file=listed.get("file", name), source_id=rows[-1]["source_id"])
            member.columns = listed.get("columns", {})
            member.repeated = {"slide": name} | {
                key: written[key] for key in ("patient", "split") if key in written
            }
            facts.members.append(member)
            if cut := Cut.read(folder, name) or _cut_0_2(folder, name) or _cut_0_1(folder, name, rows):
                cut.superseded += [row for row in record.get("kept", {}).values() if row not in cut.rows]
                cut.write(folder)
                member.listed = reading_recipe(cut, "")
                if facts.model:
                    _readings(cut, rows, facts).write(folder)
        facts.members += [Member(**one) for one in cohort if one["error"]]
        # These were never the place for a person's work, or else were signed.
        digests = {
            name: files.sha256(folder / name)
            for name in ("summary.csv", "patches.geojson")
            if (folder / name).exists()
        }
        with suppress(OSError):
            digests |= {line[65:]: line[:64] for line in (folder / ".described").read_text().splitlines()}
        files.write_text(folder / DIGESTS_FILE, json.dumps(digests if described else {}))
        facts.write(folder)


def _json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _cut_0_2(folder: Path, name: str) -> Cut | None:
    """Its pieces were all taken for serial sections, and stay so until it is cut again."""
    if not (old := _json(record_file(folder, name, "cut"))):
        return None
    chart, first = old["chart"], old["chart"]["places"][0]
    mpp = float(np.ptp(first["corners"], axis=0)[0] / np.ptp(first["qupath_corners"], axis=0)[0])
    chart |= {"origin_um": (0, 0), "gaps": [], "alike": [list(range(1, len(chart["sections_um"]) + 1))]}
    chart["lines_um"] = _line_lengths([*old["kept"], *old["dropped"]])
    rows = [{key: row[key] for key in row if key not in ("slide", "caption")} for row in old["kept"]]
    warnings = [*old["warnings"], _CUT_AGAIN.format("its pieces were not compared")]
    return Cut(
        name=name,
        recipe="",
        rows=[row | {"mpp": str(round(mpp, 4))} for row in rows],
        mpp=mpp,
        dropped=old["dropped"],
        chart=chart,
        warnings=list(map(DataWarning, warnings)),
    )


def _cut_0_1(folder: Path, name: str, rows: list[Cells]) -> Cut | None:
    """Only the tables tell of it. Its scale follows from the distances between patches, in microns and in pixels."""
    dropped = (
        read_table(path, "slide").to_dict("records") if (path := folder / "dropped.csv").exists() else []
    )
    dropped = [
        row for row in dropped if row["slide"] == name and _has_numbers(row, "line", "x", "y", "position_um")
    ]
    kept = [
        {key: row[key].replace(",", ".") for key in (*_PLACE_COLUMNS, "focus") if _has_numbers(row, key)}
        | {"image": row["image"], "source_id": row["source_id"], "section": "1"}
        for row in rows
        if _has_numbers(row, *_PLACE_COLUMNS)
    ]
    if not kept:
        return None
    kept.sort(key=lambda row: (float(row["line"]), float(row["position_um"])))
    along = pd.DataFrame([*kept, *dropped])[["line", "x", "y", "position_um"]].map(_float)
    along = along.sort_values(["line", "position_um"])
    steps = along.groupby("line").diff()
    if not np.isfinite(mpp := float((steps["position_um"] / np.hypot(steps["x"], steps["y"])).median())):
        return None
    lengths, places = _line_lengths([*kept, *dropped]), []
    for row in kept:
        line, x, y, angle, position, field = (float(row[key]) for key in _PLACE_COLUMNS)
        length, turn = min(float(steps["position_um"].median()), field), np.exp(-1j * np.radians(angle))
        shape = np.array([-0.5 - 1j / 3, 0.5 - 1j / 3, 0.5 + 2j / 3, -0.5 + 2j / 3]) * field
        points = (x + 1j * y) * mpp + turn * np.append(shape, [-length / 2, length / 2])
        corners, stretch = np.split(np.column_stack([points.real, points.imag]), [4])
        places.append(
            Place(sum(lengths[: int(line) - 1]) + position, length, stretch, corners, corners / mpp)
        )
    lines = [part[["x", "y"]].to_numpy() * mpp for _, part in along.groupby("line")]
    width, height = np.vstack([*lines, *(place.corners for place in places)]).max(axis=0).tolist()
    return Cut(
        name=name,
        recipe="",
        rows=[row | {"mpp": f"{mpp:.3g}"} for row in kept],
        mpp=mpp,
        dropped=dropped,
        chart=SlideChart((width, height), (0, 0), lines, lengths, [sum(lengths)], [[1]], [], places),
        warnings=[DataWarning(_CUT_AGAIN.format("any serial sections are added up"))],
    )


def _line_lengths(places: list[Cells]) -> list[float]:
    """Places are centred on their line, so the first is as far from its start as the last from its end."""
    positions = defaultdict(list)
    for row in places:
        positions[int(_float(row["line"]))].append(_float(row["position_um"]))
    return [
        min(positions[line], default=0) + max(positions[line], default=0)
        for line in range(1, max(positions) + 1)
    ]


def _model(folder: Path, rows: list[Cells]) -> ModelFacts:
    """The GeoJSON tells the concepts' columns from a user's own."""
    layers = [column.removesuffix("_probability") for column in rows[0] if column.endswith("_probability")]
    features = _json(folder / "patches.geojson").get("features")
    measured = features[0]["properties"]["measurements"] if features else {}
    concepts = [
        name for name in measured if name in rows[0] and not name.endswith(("_probability", "position_um"))
    ]
    return ModelFacts(fingerprint=_FINGERPRINT, layers=layers, concepts=concepts)


def _vocabulary(rows: list[Cells]) -> Vocabulary:
    """The skin vocabulary, with any terms that a tuned model added."""
    skin = Vocabulary.load()
    content = skin.model_dump()
    for caption in dict.fromkeys(row["model_caption"] for row in rows):
        for name, words in skin.parse(caption).new_words:
            for layer in (layer for layer in content["layers"] if layer["name"] == name):
                layer["terms"][words] = "shows"
    with suppress(ValueError):  # a model of free text may say anything
        return Vocabulary(**content)
    return skin


def _readings(cut: Cut, rows: list[Cells], facts: Facts) -> Readings:
    assert facts.model and facts.vocabulary
    readings, written, concepts = {}, [], facts.model.concepts
    for row in (row for row in rows if row.get("model_caption")):
        findings = facts.vocabulary.parse(row["model_caption"]).findings
        shares = {
            layer: f"{layer}_probability" for layer in findings if _has_numbers(row, f"{layer}_probability")
        }
        readings[row["image"]] = Reading(
            text=row["model_caption"],
            findings=findings,
            probabilities={layer: {findings[layer]: _float(row[column])} for layer, column in shares.items()},
            flag=row.get("flag", "").removeprefix("may not be epidermis").removeprefix("; "),
            unsure=tuple(row.get("unsure", "").split()),
            scores={name: _float(row[name]) for name in concepts if _has_numbers(row, name)},
        )
        columns = ("image", "length_um", "flag", "unsure", *shares.values(), *concepts)
        written.append({column: row.get(column, "") for column in columns})
    return Readings(name=cut.name, recipe=reading_recipe(cut, _FINGERPRINT), rows=written, readings=readings)


def _has_numbers(row: Cells, *columns: str) -> bool:
    return all(NUMBER.fullmatch(row.get(column, "")) for column in columns)


def _float(cell: str) -> float:
    return float(cell.replace(",", "."))
