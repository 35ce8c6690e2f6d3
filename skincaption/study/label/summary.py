"""Keeps the sums of a description in step with what a person corrects and rejects."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from skincaption.data.tables import read_table, write_table
from skincaption.study import lengths
from skincaption.study.cohort_tables import renew_tables
from skincaption.study.label.rows import REJECTED, Label, RowForm, cells_of
from skincaption.study.lengths import numbers
from skincaption.text.vocabulary import Vocabulary


def renew_summary(
    manifest: Path, rows: pd.DataFrame, labels: Sequence[Label], form: RowForm, vocabulary: Vocabulary
) -> None:
    """A person's finding stands in place of the model's. A summary that is not as we write it is left alone."""
    path = manifest.with_name("summary.csv")
    if manifest.name != "manifest.csv" or not path.exists() or "length_um" not in rows:
        return
    earlier = read_table(path, "slide")
    if list(earlier) != lengths.COLUMNS or not set(earlier["layer"]) <= set(form.fields):
        return
    layers = [layer for layer in vocabulary.layers if layer.name in set(earlier["layer"])]
    rest, microns = earlier[earlier["finding"] == lengths.NO_PATCH], numbers(rows, "length_um").fillna(0)
    uncut = 1000 * numbers(rest, "millimetres").groupby(rest["slide"], sort=False).first()
    if not layers or set(rows["slide"]) != set(uncut.index):
        return
    whole = uncut + microns.groupby(rows["slide"]).sum().reindex(uncut.index)

    patches = []
    columns = (
        cells_of(rows, name).tolist() for name in ("slide", "model_caption", "doubtful", "flag", "unsure")
    )
    for label, length, slide, caption, doubtful, flag, unsure in zip(labels, microns, *columns, strict=True):
        own = dict(zip(form.fields, label, strict=True))
        counted = {
            name: own[name]
            or lengths.counted_as(finding, doubtful == "yes", bool(flag), name in unsure.split())
            for name, finding in zip(form.fields, form.split(caption)[0], strict=False)
        }
        patches.append(
            (slide, length, dict.fromkeys(counted, lengths.REJECTED) if own[REJECTED] else counted)
        )
    write_table(lengths.millimetres(patches, layers, whole.to_dict()), path)
    renew_tables(manifest.parent, rows, [counted for *_, counted in patches], layers)
