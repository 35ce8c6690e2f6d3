"""A run's finished stages as a model: with what still fits of its parent, and a record of both."""

from collections.abc import Collection, Mapping

from skincaption.data.framing import framing_of
from skincaption.data.manifest import Manifest
from skincaption.run.forecast import lost_stages
from skincaption.run.plan import LEARNT_FROM
from skincaption.run.request import Request
from skincaption.store.bundle import SEEN_DIGITS, Bundle, Stage, lineage
from skincaption.store.card import model_card
from skincaption.store.stages import KINDS, STAGES
from skincaption.store.subjects import subjects_of


def published(
    request: Request, manifest: Manifest, finished: Mapping[str, Stage], wanted: Collection[str]
) -> Bundle:
    """A stage that is `wanted` is never the parent's, lest an interrupted run pass that off as its own."""
    rows = manifest.rows[manifest.rows["split"].isin(LEARNT_FROM)]
    start = request.start or Bundle(request.settings, {}, dict.fromkeys(LEARNT_FROM, ()))
    trained = [
        name
        for name, stage in finished.items()
        if name not in start.stages or stage.digest != start.stages[name].digest
    ]
    lost = lost_stages(start, request.settings, [*trained, *wanted])
    stages, sections = {}, {}
    for name in STAGES:
        if name in finished:
            stages[name] = finished[name]
        elif (
            name in start.stages
            and name not in (*wanted, *lost)
            and start.stages[name].trained_on == lineage(name, start.settings, stages)
        ):
            stages[name], sections[name] = start.stages[name], getattr(start.settings, name)

    own = {
        split: set(rows["digest"][rows["split"] == split].str[:SEEN_DIGITS]) - {""} for split in LEARNT_FROM
    }
    used = rows["split"][(rows["caption"] != "") | any(not KINDS[name].needs_captions for name in trained)]
    history: dict[str, object] = {"trained": trained, **{split: int((used == split).sum()) for split in own}}
    notice = start.notice
    if request.start:
        history["parent_card"] = start.card or model_card(start.settings, start.index())
        if notice != Bundle.notice:
            notice = f"Fine-tuned on {history['train']} images from a model with this notice: {notice}"
    return Bundle(
        request.settings.model_copy(update=sections),
        stages,
        {split: sorted({*own[split], *start.seen[split]}) for split in LEARNT_FROM},
        notice,
        subjects={**start.subjects, **subjects_of(rows)},
        framing={**start.framing, **framing_of(rows)},
        history=history,
    )
