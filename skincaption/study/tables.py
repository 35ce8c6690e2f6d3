"""Every table and GeoJSON file of a study, computed whole from its slides.

Serial sections show the same skin again. So their findings are pooled, and scaled to the length of the longest;
likewise the slides of one block. Only different skin adds up.
"""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skincaption import __version__
from skincaption.core import files, progress
from skincaption.data.sheet import lock_for
from skincaption.data.splits import id_key
from skincaption.data.tables import table_bytes
from skincaption.slides.patches.job import DROPPED_COLUMNS, digest
from skincaption.study import qupath
from skincaption.study.description import column_name, paragraph
from skincaption.study.folder import APART, DISPUTED, NO_PATCH, UNSURE, Patch, Slide, Study, numbers
from skincaption.study.lesions import NO_GRADE, Grading, lesion_grading
from skincaption.study.records import DIGESTS_FILE
from skincaption.text.vocabulary import FIRST_HIGH_GRADE, TissueLayer


class Tables(NamedTuple):
    """Each is saved as NAME.csv."""

    summary: pd.DataFrame
    slides: pd.DataFrame
    patients: pd.DataFrame
    lesions: pd.DataFrame
    dropped: pd.DataFrame


def tables(slides: Sequence[Slide], layers: Sequence[TissueLayer], concepts: Sequence[str]) -> Tables:
    index = pd.RangeIndex(len(slides))
    is_read = pd.Series([not slide.error for slide in slides], dtype=bool)
    gradings = [lesion_grading(slide, layers) for slide in slides]
    sums = pd.DataFrame([_sums(*one, layers) for one in zip(slides, gradings, strict=True)], index).fillna(0)
    sums.columns = pd.MultiIndex.from_tuples(sums.columns)
    measured = _measurements(slides)
    own = pd.DataFrame([slide.columns for slide in slides], index, dtype=str).fillna("").drop(columns="slide")
    names = pd.Series([slide.name for slide in slides], dtype=str)
    patient, block = (own.pop(name) if name in own else names.str[:0] for name in ("patient", "block"))

    heading = {"slide": names, "patient": patient, "block": block}
    heading |= {"file": [slide.member.file for slide in slides], "error": [slide.error for slide in slides]}
    heading |= {"warnings": [" | ".join(slide.warnings) for slide in slides]}
    counts = pd.DataFrame(
        {
            "patches": pd.array([len(slide.patches) for slide in slides], "Int64"),
            "sections": pd.array([len(slide.chart.sections_um) for slide in slides], "Int64"),
            "pooling": [slide.pooling for slide in slides],
            "traced_mm": [round(slide.chart.length_um / 1000, 3) for slide in slides],
            "depth_mm": [_depth_mm(slide) for slide in slides],
        }
    )
    figures = [counts, _figures(sums, layers, concepts), measured.groupby(level=0).median().round(3)]
    descriptions = [
        "" if slide.error else "".join(words.text for words in paragraph(slide, row, layers, grading))
        for slide, grading, row in zip(
            slides, gradings, pd.concat(figures, axis=1).to_dict("records"), strict=True
        )
    ]
    by_slide = _side_by_side(pd.DataFrame(heading | {"description": descriptions}), own, figures, is_read)

    # A slide with no patient is nobody else's, and one with no block is a block of its own.
    people = _groups(patient.map(id_key))
    blocks = _groups((people.astype(str) + " " + block.map(id_key)).where(block != "", ""))
    lengths = sums["All", "length"].groupby(blocks)
    added = (
        sums.mul((lengths.transform("max") / lengths.transform("sum")).fillna(0), axis=0)
        .groupby(people)
        .sum()
    )
    if any(gradings):  # of a block's levels, the one with the most
        added["All", "high"] = sums["All", "high"].groupby([people, blocks]).max().groupby(level=0).sum()
    heading = {
        "patient": patient.groupby(people).first(),
        "slide_names": names.groupby(people).agg("; ".join),
        "slides": is_read.groupby(people).sum(),
        "failed_slides": (~is_read).groupby(people).sum(),
        "blocks": blocks.where(is_read).groupby(people).nunique(),
    }
    figures = [
        counts["patches"].where(is_read).groupby(people).sum(),
        _figures(added, layers, concepts),
        measured.groupby(measured.index.map(people)).median().round(3),
    ]
    own = pd.DataFrame({name: own[name].groupby(people).agg(_distinct) for name in own})
    by_patient = _side_by_side(pd.DataFrame(heading), own, figures, is_read.groupby(people).any())
    dropped = pd.DataFrame(
        [row for slide in slides if slide.cut for row in slide.cut.dropped], columns=DROPPED_COLUMNS
    )
    lesions = _lesions([grading for grading in gradings if grading and not grading.slide.error])
    return Tables(
        _summary(slides, layers),
        by_slide,
        by_patient,
        lesions,
        pd.DataFrame(dropped, columns=DROPPED_COLUMNS),
    )


def write_tables(study: Study, slides: Sequence[Slide]) -> Tables:
    computed = tables(slides, study.layers, study.concepts)
    given = {slide.member.table for slide in slides}
    for name, table in computed._asdict().items():
        if str((path := study.path / f"{name}.csv").resolve()) not in given:
            _replace(path, table_bytes(table))
    return computed


def publish(study: Study) -> None:
    """Write all that is computed from the facts: the tables and, once a model has read, GeoJSON and reports."""
    from skincaption.study.describe.page import report_file, write_reports

    folder = study.path
    with lock_for(folder / "report.html"):
        with lock_for(study.manifest):  # people may go on labelling while the pages are drawn
            slides = study.slides()
            if not any(slide.cut for slide in slides):
                return
            computed = write_tables(study, slides)
        if not study.facts.model or not (shown := [slide for slide in slides if not slide.error]):
            return
        drawn, contents, changed = written_digests(folder), {}, set()
        for slide in shown:
            contents[file := report_file(slide.name)] = _content(study, slide)
            if drawn.get(file) != contents[file] or not (folder / file).exists():
                changed.add(slide.name)
        _write_geojson(study, shown, changed)
        _keep_if_foreign(folder / "report.html")
        write_reports(study, slides, computed.slides, computed.summary, changed)
        note_digests(folder, contents | {"report.html": files.sha256(folder / "report.html")})
        with suppress(OSError):  # whoever may write to the folder may renew the reports
            shutil.copymode(folder, folder / "reports")


def written_digests(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / DIGESTS_FILE).read_bytes()))
    return {}


def note_digests(folder: Path, digests: Mapping[str, str]) -> None:
    with lock_for(folder / "manifest.csv"):
        files.write_text(
            folder / DIGESTS_FILE, json.dumps(written_digests(folder) | dict(digests), sort_keys=True)
        )


def _replace(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        _keep_if_foreign(path)
        with files.replacing(path) as scratch:
            scratch.write_bytes(content)
    note_digests(path.parent, {path.name: hashlib.sha256(content).hexdigest()})


def _keep_if_foreign(path: Path) -> None:
    """A file that is not as we last wrote it may hold someone's work, so it is kept under another name."""
    if path.exists() and (present := files.sha256(path)) != written_digests(path.parent).get(path.name):
        kept = path.replace(path.with_stem(f"{path.stem}.earlier-{present[:6]}"))
        progress.warn(
            f"{path} is computed afresh, and never read. The one that was there is now {kept.name}."
        )


def _content(study: Study, slide: Slide) -> str:
    """Changes with anything that the slide's report shows."""
    records = [
        record and record.model_dump_json() for record in (slide.cut, slide.readings, study.facts.model)
    ]
    rows = [patch.typed for patch in slide.patches]
    return digest(__version__, records, study.vocabulary, slide.columns, slide.warnings, rows)


def _summary(slides: Sequence[Slide], layers: Sequence[TissueLayer]) -> pd.DataFrame:
    """For each slide and layer, lengths that add up to all its lines."""
    rows = []
    for slide, layer in ((slide, layer) for slide in slides if not slide.error for layer in layers):
        found: dict[str, float] = defaultdict(float)
        for patch in slide.patches:
            found[patch.counted[layer.name]] += patch.place.length_um
        found[NO_PATCH] = max(slide.chart.length_um - sum(found.values()), 0)
        names = [name for name in (*layer.findings, *APART) if name in found]
        rows += [(slide.name, layer.name, name, round(found[name] / 1000, 3)) for name in names]
    return pd.DataFrame(rows, columns=["slide", "layer", "finding", "millimetres"])


def _lesions(gradings: Sequence[Grading]) -> pd.DataFrame:
    rows = [
        asdict(lesion) | {"slide": one.slide.name, "image": one.slide.patches[lesion.worst].image}
        for one in gradings
        for lesion in one.lesions
    ]
    return pd.DataFrame(
        rows, columns=["slide", "section", "grade", "length_mm", "before_mm", "after_mm", "image"]
    )


def _depth_mm(slide: Slide) -> float:
    """How far its patches reach below the surface."""
    rows = pd.DataFrame([patch.row for patch in slide.patches[:1]])
    return round((numbers(rows, "field_um") * (1 - numbers(rows, "headroom").fillna(0))).max() / 1000, 3)


def _sums(
    slide: Slide, grading: Grading | None, layers: Sequence[TissueLayer]
) -> dict[tuple[str, str], float]:
    """What can be scaled and added: microns of different skin by layer and finding, and scores times microns."""
    sums: dict[tuple[str, str], float] = defaultdict(float)
    weights = dict.fromkeys(slide.weights, 0.0) if slide.error else slide.weights
    sums["All", "length"] = sum(weights[at] * um for at, um in enumerate(slide.chart.sections_um, start=1))
    sums["All", "gap"] = sum(weights[gap.section] * gap.length_um for gap in slide.chart.gaps)
    if grading:
        sums["All", "high"] = 0 if slide.error else 1000 * grading.high_grade_mm
        sums["All", "judged"] = float(grading.is_judged and not slide.error)
    standing = {
        layer.name: (grading if grading and grading.layer is layer else Grading(slide, layer)).grades
        for layer in layers
        if layer.graded
    }
    for at, patch in enumerate(slide.patches):
        microns = patch.place.length_um * weights[int(patch.row["section"])]
        sums["All", "cut"] += microns
        if _was_read(patch, grading.layer if grading else next(iter(layers), None)):
            sums["All", "read"] += microns
        for layer in layers:
            sums[layer.name, patch.counted[layer.name]] += microns
            if layer.graded and (grade := standing[layer.name][at]) != NO_GRADE:
                term, is_unsure = list(layer.terms)[grade], patch.counted[layer.name] == UNSURE
                if is_unsure:
                    sums[f"Unsure {layer.name}", term] += microns
                if not is_unsure or grade >= FIRST_HIGH_GRADE:
                    sums[f"Standing {layer.name}", term] += microns
        if "epidermis_um" in patch.measurements:
            sums["All", "unmeasured" if patch.measurements["epidermis_um"] is None else "measured"] += microns
        if patch.reading and not patch.rejected and not patch.flag:
            for name, score in patch.reading.scores.items():
                sums["Score", name] += score * microns
                sums["Scored", name] += microns
    return sums


def _was_read(patch: Patch, layer: TissueLayer | None) -> bool:
    if layer is None:
        return bool(patch.reading and not patch.flag and not patch.rejected)
    return patch.counted[layer.name] in layer.findings or patch.counted[layer.name] in (UNSURE, DISPUTED)


def _measurements(slides: Sequence[Slide]) -> pd.DataFrame:
    """A row for each patch, indexed by its slide's place."""
    rows = [(at, patch.measurements) for at, slide in enumerate(slides) for patch in slide.patches]
    return pd.DataFrame([row for _, row in rows], [at for at, _ in rows], dtype=float)


def _figures(sums: pd.DataFrame, layers: Sequence[TissueLayer], concepts: Sequence[str]) -> pd.DataFrame:
    def part(kind: str, names: Collection[str]) -> pd.DataFrame:
        return pd.DataFrame({name: sums.get((kind, name), 0.0) for name in names}, sums.index)

    total = part("All", ["length", "gap", "cut", "read"])
    columns = {f"{name}_mm": _millimetres(total[name]) for name in ("length", "read", "gap")}
    if ("All", "high") in sums:  # where nothing was judged, 0 would pass for "no lesion"
        columns["high_grade_mm"] = _millimetres(sums["All", "high"]).where(sums["All", "judged"] > 0)
    for layer in layers:
        name = layer.name
        sure = part(
            name, [one for one, words in layer.findings.items() if len(words) == 1 or (name, one) in sums]
        )
        own = sure.join(part(name, APART)).assign(
            **{NO_PATCH: (total["length"] - total["cut"]).clip(lower=0)}
        )
        if layer.graded:
            worst, terms = _worst_grade(part(f"Standing {name}", layer.terms)), dict(enumerate(layer.terms))
            columns[f"{name}_worst"] = worst.map(terms)
            columns[f"{name}_worst_grade"] = worst.where(worst >= 0).astype("Int64")
            columns[f"{name}_worst_unsure"] = _worst_grade(part(f"Unsure {name}", layer.terms)).map(terms)
        columns[f"{name}_sure_mm"] = _millimetres(sure.sum(axis=1))
        columns |= {f"{column_name(name, one)}_mm": _millimetres(own[one]) for one in own}
        columns |= {
            f"{column_name(name, one)}_share": (sure[one] / sure.sum(axis=1)).round(4) for one in sure
        }
    means = part("Score", concepts) / part("Scored", concepts)
    columns |= {f"{name}_mean": means[name].round(3) for name in concepts}
    if ("All", "measured") in sums or ("All", "unmeasured") in sums:
        columns |= {
            f"{name}_mm": _millimetres(um) for name, um in part("All", ["measured", "unmeasured"]).items()
        }
    return pd.DataFrame(columns)


def _worst_grade(microns: pd.DataFrame) -> pd.Series:
    """The last column that has any length, or else -1."""
    return pd.Series(np.where(microns > 0, range(microns.shape[1]), -1).max(axis=1), index=microns.index)


def _millimetres(microns: pd.Series) -> pd.Series:
    return (microns / 1000).round(3)


def _groups(keys: pd.Series) -> pd.Series:
    """A number for each key, in order of appearance. Each empty one is alone."""
    return pd.Series(pd.factorize(keys.astype(object).where(keys != "", keys.index.to_series()))[0])


def _distinct(cells: pd.Series) -> str:
    return "; ".join(dict.fromkeys(cell for cell in cells if cell))


def _side_by_side(
    heading: pd.DataFrame, own: pd.DataFrame, parts: list[Any], has_figures: pd.Series
) -> pd.DataFrame:
    """One of the user's `own` columns that is named like one of ours gets `given_` in front."""
    figures = pd.concat(parts, axis=1).reindex(heading.index)[has_figures].reindex(heading.index)
    for column in (column for column in list(own) if column in heading or column in figures):
        name = f"given_{column}"
        while name in own:
            name = f"given_{name}"
        own = own.rename(columns={column: name})
    return pd.concat([heading, own, figures], axis=1)


def _write_geojson(study: Study, slides: Sequence[Slide], changed: Collection[str]) -> None:
    """Each slide has files of its own too, because QuPath puts all of a file on one slide."""
    every = []
    for slide in slides:
        every += (features := qupath.patch_features(slide, study.layers))
        files.write_text(study.path / f"{slide.name}.patches.geojson", qupath.collection(features))
        path = study.path / f"{slide.name}.layers.geojson"
        if not (slide.readings and slide.readings.measured_in):
            path.unlink(missing_ok=True)
        elif slide.name in changed or not path.exists():
            files.write_text(path, qupath.collection(qupath.layer_features(slide)))
    _replace(study.path / "patches.geojson", qupath.collection(every).encode())
