"""The tables and the first page of a description, put together from what each slide's job left."""

from pathlib import Path

import pandas as pd

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.data.sheet import lock_for
from skincaption.data.tables import write_table
from skincaption.slides.patches.folder import COLUMNS, DROPPED_COLUMNS, REPEATED_COLUMNS, as_table
from skincaption.slides.patches.merging import Cells
from skincaption.study import lengths
from skincaption.study.cohort_tables import Cohort, Member, write_tables
from skincaption.study.describe.job import Description
from skincaption.study.describe.page import fit_on_one_page, join_pages, report_file, write_index
from skincaption.study.describe.qupath import join_geojson
from skincaption.study.describe.source import ModelSource
from skincaption.study.receipt import RECEIPT, SIGNED_TABLES, is_replaceable, write_signed

_UNSIGNED = ("summary.csv", "report.html", "patches.geojson")


def refuse_foreign_files(folder: Path) -> None:
    """Files that we did not write, or tables that have changed since, may hold someone's work."""
    foreign = [folder / name for name in SIGNED_TABLES if not is_replaceable(folder / name)]
    if not (folder / RECEIPT).exists():
        foreign += [folder / name for name in _UNSIGNED if (folder / name).exists()]
    if foreign:
        raise InputError(
            f"{foreign[0]} was edited, or was not written by `describe`, and would be replaced. Choose another folder."
        )
    for name in (*SIGNED_TABLES, "summary.csv", "dropped.csv"):
        files.refuse_read_only(folder / name)


def write_dropped(folder: Path, rows: list[Cells]) -> None:
    write_table(as_table(rows, DROPPED_COLUMNS), folder / "dropped.csv")


def write_results(folder: Path, members: list[Member], model: ModelSource) -> pd.DataFrame:
    """Returns the manifest. At least one of `members` has no error."""
    parts, counted, summary = [], [], []
    names = [member.name for member in members if not member.error]
    for member in (member for member in members if not member.error):
        if (one := Description.read(folder, member.name)) is None:
            raise InputError(
                f"The results of {member.name} are not in {folder}. Every worker must share that folder."
            )
        repeated = {name: member.columns[name] for name in REPEATED_COLUMNS if name in member.columns}
        parts.append(pd.DataFrame(one.columns).assign(**repeated))
        counted += one.counted
        summary += one.summary
        member.sections_um = one.sections_um
    table = pd.concat(parts, ignore_index=True)
    texts = [name for name in table if name not in COLUMNS and not name.endswith("_probability")]
    table = table.fillna(dict.fromkeys(texts, "")).infer_objects()

    with lock_for(folder / "manifest.csv"):
        refuse_foreign_files(folder)  # again, since a cohort takes hours
        write_signed(table, folder / "manifest.csv")
        write_table(pd.DataFrame(summary, columns=lengths.COLUMNS), folder / "summary.csv")
        slides = write_tables(
            folder, Cohort(members=members, concepts=model.concepts), table, counted, model.layers
        )
    join_geojson(folder, names)
    if fit_on_one_page(reports := [folder / report_file(name) for name in names]):
        join_pages(folder / "report.html", reports, model.notice)
    else:
        write_index(folder / "report.html", slides, model.layers, model.notice)
    return table
