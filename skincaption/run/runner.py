"""Trains the stages of one run in order, and keeps its model folder and card up to date."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from skincaption import __version__
from skincaption.core import progress
from skincaption.core.errors import InputError, TrainingError
from skincaption.data.manifest import Manifest, framing_of
from skincaption.data.tables import write_table
from skincaption.run.folder import LEARNT_FROM, RunFolder, stage_inputs
from skincaption.run.plan import Plan, plan, refuse_missing_parents, stages_to
from skincaption.run.request import Request
from skincaption.stages import KINDS, STAGES, StagedModel, ancestors, lineage
from skincaption.stages.job import Job, RunData
from skincaption.store.bundle import SEEN_DIGITS, Bundle, subjects_of, write_bundle
from skincaption.training.workers import LOST_WORKER, Workers, announce, default_strategy


class Runner:
    """Runs that split one manifest differently can have a `shared_cache`, which is left for the next."""

    def __init__(
        self,
        out: Path,
        request: Request,
        manifest: Manifest,
        strategy: tf.distribute.Strategy | None,
        shared_cache: Path | None = None,
    ) -> None:
        self._run, self._request, self._settings = RunFolder(out), request, request.settings
        self._start = request.start.bundle if request.start else Bundle(request.settings, {}, {})
        self._workers = Workers(strategy or default_strategy())
        self._data = RunData(
            manifest, self._settings, shared_cache or out / "cache", self._workers, bool(shared_cache)
        )
        self._inputs = stage_inputs(self._settings, manifest, self._start, request.features_digest)

    def train(self, wanted: Sequence[str]) -> Bundle:
        run, workers = self._run, self._workers
        with run.locked() if workers.is_chief else nullcontext():
            for name in STAGES:
                run.refuse_changes(name, self._inputs[name])
            refuse_missing_parents(self._plan(wanted), self._request)
            announce(workers.strategy)
            rows = self._data.manifest.rows[["image", "slide", "patient", "split"]]
            workers.by_chief(lambda: write_table(rows, run.path / "splits.csv"))
            for name in wanted:
                if name in run.finished(self._settings):
                    progress.note(f"{name}: trained already")
                    continue
                try:
                    self._train_stage(name)
                    self._publish(wanted)
                except LOST_WORKER as error:
                    raise TrainingError(
                        f"Training '{name}' lost contact with another worker. Start all of them again to resume."
                    ) from error
                except (OSError, tf.errors.ResourceExhaustedError) as error:
                    raise TrainingError(
                        f"Training '{name}' stopped: {error}\nThe last checkpoint is kept, and the same command "
                        "resumes. If the disk is full, free some; if memory ran out, set runtime.micro_batch_size."
                    ) from error
            bundle = self._publish(wanted)
            workers.by_chief(lambda: shutil.rmtree(run.path / "cache", ignore_errors=True))
            workers.part()
        return bundle

    def _plan(self, wanted: Sequence[str]) -> Plan:
        return plan(self._settings, self._request.start, wanted, self._trained())

    def _trained(self) -> list[str]:
        """The finished stages that are not mere copies of the parent model's."""
        inherited = {stage.digest for stage in self._start.stages.values()}
        return [
            name for name, one in self._run.finished(self._settings).items() if one.digest not in inherited
        ]

    def _train_stage(self, name: str) -> None:
        run, workers, settings = self._run, self._workers, self._settings
        for parent in sorted(ancestors([name], settings) - set(run.finished(settings)), key=STAGES.index):
            self._copy_from_start(parent, name)
        model = StagedModel(Bundle(settings, run.finished(settings), {}), self._request.encoder)
        trained_on = lineage(name, settings, model.bundle.stages)
        workers.by_chief(lambda: run.begin(name, self._inputs[name], trained_on))
        stage = KINDS[name].train(Job(KINDS[name], self._data, model, self._request.start, run.path / name))
        workers.by_chief(lambda: run.finish(name, replace(stage.stored(), trained_on=trained_on)))

    def _copy_from_start(self, name: str, child: str) -> None:
        """The run then holds all that its stages learnt from, and notices if it is resumed from another model."""
        if (self._run.path / name / "checkpoints").exists():
            raise InputError(
                f"'{child}' learns from '{name}', which is unfinished here. Add it to the stages."
            )
        stage = self._start.stages[name]
        self._workers.by_chief(lambda: self._run.begin(name, self._inputs[name], stage.trained_on))
        self._workers.by_chief(lambda: self._run.finish(name, stage))

    def _publish(self, wanted: Sequence[str]) -> Bundle:
        """A stage that is still to be trained is left out, so that the parent's never passes for the run's own."""
        steps, start, finished = self._plan(wanted), self._start, self._run.finished(self._settings)
        kept = stages_to("keep", steps)
        stages = {name: start.stages[name] for name in kept} | finished
        trained = self._trained()

        rows = self._data.manifest.rows[self._data.manifest.rows["split"].isin(LEARNT_FROM)]
        used = rows[rows["caption"] != ""] if all(KINDS[name].needs_captions for name in trained) else rows
        counts = {split: int((used["split"] == split).sum()) for split in LEARNT_FROM}
        digests, notice = rows["digest"].str[:SEEN_DIGITS], start.notice
        if notice != Bundle.notice:
            notice = f"Fine-tuned on {counts['train']} images from a model with this notice: {notice}"
        bundle = Bundle(
            self._settings.model_copy(update={name: getattr(start.settings, name) for name in kept}),
            {name: stages[name] for name in STAGES if name in stages},
            {
                split: sorted({*digests[rows["split"] == split], *start.seen.get(split, ())} - {""})
                for split in counts
            },
            notice,
            subjects={**start.subjects, **subjects_of(rows)},
            framing={**start.framing, **framing_of(rows)},
            history={"trained": trained, **counts},
        )
        bundle = replace(
            bundle, card="\n\n".join(_card(StagedModel(bundle), steps, self._request.start)) + "\n"
        )
        self._workers.by_chief(lambda: write_bundle(bundle, self._run.path / "model"))
        return bundle


def _card(model: StagedModel, steps: Plan, parent: StagedModel | None) -> Iterator[str]:
    """The paragraphs of the model's README."""
    history, framing = model.bundle.history, model.bundle.framing
    yield model.bundle.readme.strip()
    yield (
        f"Written by skincaption {__version__}. {'Fine-tuned' if parent else 'Trained'} on {history['train']} images "
        f"of {model.settings.data.image_size} px; the weights were chosen on {history['validation']} others. "
        "`model.json` has the settings."
    )
    if framing:
        cutting = ", ".join(f"{key} {value}" for key, value in framing.items())
        yield f"Its patches were cut with {cutting}, and `describe` cuts them so too."
    yield from model.remarks
    table = ["| Stage | Epoch kept | Validation |", "|---|---|---|"]
    for name, stage in model.opened.items():
        figures = ", ".join(f"{key} {value:.4g}" for key, value in stage.record.validation.items())
        cells = (
            f"{stage.record.epoch or ''} | {figures}"
            if name in history["trained"]
            else "from the parent model |"
        )
        table.append(f"| {name} | {cells} |")
    yield "\n".join(table)
    yield (
        "These figures chose the weights, so they are optimistic, and token accuracy is not caption accuracy.\n"
        "Measure the model on test data with `skincaption evaluate`."
    )
    if parent:
        yield "## The parent model"
        for name in stages_to("drop", steps):
            yield f"Its stage `{name}` was dropped, as {steps[name].reason}."
        yield "Its card follows. Its credits hold for this model, but not its figures."
        yield "\n".join(f"> {line}".rstrip() for line in parent.bundle.readme.splitlines())
