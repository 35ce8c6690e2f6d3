"""`skincaption.explore`: the figures of Thomas et al. for any model and manifest."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from skincaption import report
from skincaption.core import progress
from skincaption.core.files import PathLike
from skincaption.data.images import read_image
from skincaption.data.manifest import Manifest
from skincaption.model import Model, as_model
from skincaption.report.maps import LEAST_POINTS, LatentMap, spread_out
from skincaption.report.style import save
from skincaption.run.train import check_with
from skincaption.stages.batch import Batch
from skincaption.stages.concepts import NEITHER, Concepts, concept_classes
from skincaption.stages.editing import edited
from skincaption.stages.pictures import Drawing
from skincaption.stages.vqgan import VQGAN
from skincaption.text.vocabulary import TissueLayer

_EXAMPLES = 6
_ROUTES = {"fine": "Fine codes", "vqgan": "VQ-GAN", "features": "Feature autoencoder"}
_TEXTURES, _TEXTURE_SIDE = 25, 4
_RANKS = ("Nearest code", "2nd nearest", "3rd nearest", "4th nearest")
_AMOUNTS = (-2.0, -1.0, 0.0, 1.0, 2.0)
_PATH_STEPS = 7

Figures = Iterator[tuple[str, Figure]]


def explore(
    manifest: PathLike, out: PathLike, model: Model | PathLike | None = None, seed: int = 0
) -> list[Path]:
    """Draw every figure that the model's stages allow into `out`, and return their paths.

    Maps and code counts use training images.

    Args:
        manifest: The images to draw from.
        out: The folder for the figures.
        model: A `Model`, or a name for `load`. By default the shipped one.
        seed: Examples are test images drawn at random by this, not picked.

    Example:
        >>> sc.explore("data/manifest.csv", "figures", "run/model")[0].name
        'reconstructions.png'
    """
    model = as_model(model)
    model.stage(VQGAN)
    data = check_with(manifest, model.settings, model.vocabulary)
    Path(out).mkdir(parents=True, exist_ok=True)
    figures = progress.track(_Explorer(model, data, seed).figures(), "Drawing")
    return [save(figure, Path(out) / f"{name}.png") for name, figure in figures]


class _Explorer:
    def __init__(self, model: Model, manifest: Manifest, seed: int) -> None:
        self.model, self.manifest, self.seed = model, manifest, seed
        rows = manifest.rows.sort_values("image")
        self.training, tested = (
            rows[rows["split"] == split] if (rows["split"] == split).any() else rows
            for split in ("train", "test")
        )
        if not (rows["split"] == "test").any():
            progress.note(
                "The manifest has no test images, so the examples may be ones that the model has seen."
            )
        # One image of each group first, since patches of one slide look alike.
        shuffled = tested.sample(frac=1, random_state=seed)
        self.tested = shuffled.iloc[np.argsort(shuffled.groupby("group").cumcount(), kind="stable")]
        self.examples = self._pixels(self.tested[:_EXAMPLES])
        self.batch = Batch(model, self.examples, list(self.examples))

    def figures(self) -> Figures:
        model = self.model
        rows = {"Original": self.examples} | {
            f"{_ROUTES[route]} (generated)": stage.pictures(codes)
            for route, (stage, codes) in self.batch.routes().items()
        }
        yield "reconstructions", report.image_rows(rows)
        yield from self._codebook_figures()
        if "captioner" in model.stages:
            yield from self._caption_figures()
        if "features" in model.stages and len(self.training) >= LEAST_POINTS:
            yield from self._map_figures()
        if model.concept_names:
            yield "concept_sweeps", self._sweeps()
        if "drawing" in model.stages:
            yield "drawings", self._drawings()

    def _drawings(self) -> Figure:
        """A row for each term of the first graded layer, else of the first layer."""
        drawing = self.model.stage(Drawing).record
        layer = min(
            drawing.vocabulary.layers, key=lambda layer: (not drawing.words[layer.name], not layer.graded)
        )
        terms = [term for term in layer.terms if term in drawing.words[layer.name]]
        rows = {
            f"{term} (generated)": self.model.draw(layer.sentence(term), _EXAMPLES, self.seed)
            for term in terms
        }
        return report.image_rows(rows)

    def _codebook_figures(self) -> Figures:
        model, rng = self.model, np.random.default_rng(self.seed)
        size = model.settings.vqgan.codebook_size
        counts = np.bincount(model.encode(list(self.training["path"])).ravel(), minlength=size)
        used = np.flatnonzero(counts)
        unused = np.flatnonzero(counts == 0)
        shape = (_TEXTURES, *[_TEXTURE_SIDE] * 2)
        commonest = np.argsort(-counts, kind="stable")[: min(_TEXTURES, len(used))]
        panels = {f"Random used codes ({len(used)} of {size})": rng.choice(used, shape)}
        if len(unused):
            panels[f"Random unused codes ({len(unused)})"] = rng.choice(unused, shape)
        panels["The commonest codes, row by row"] = commonest[:, None, None] + np.zeros(shape[1:], int)
        yield (
            "code_textures",
            report.textures({label: model.stage(VQGAN).pictures(codes) for label, codes in panels.items()}),
        )

        ranked = np.argsort(model.vqvae.quantizer.distances(self.batch.features))
        rows = {
            f"{label} (generated)": model.stage(VQGAN).pictures(ranked[..., rank])
            for rank, label in enumerate(_RANKS[:size])
        }
        yield "nearest_codes", report.image_rows({"Original": self.examples} | rows)

    def _caption_figures(self) -> Figures:
        if len(captioned := self.tested[self.tested["caption"] != ""][:_EXAMPLES]):
            images, truth = self._pixels(captioned), list(self.manifest.clean_captions[captioned.index])
            yield (
                "captions",
                report.caption_examples(images, truth, [c.text for c in self.model.caption(images)]),
            )
        yield "attention", report.attention_maps(self.examples[:4], self.model.attention(self.examples[:4]))

    def _map_figures(self) -> Figures:
        model = self.model
        chart = LatentMap(model.embed(list(self.training["path"])), self.seed)
        if self.manifest.is_controlled:
            findings = self.manifest.findings.loc[self.training.index]
            panels: dict[str, pd.Categorical] = {}
            for layer in self.manifest.vocabulary.layers:
                panels |= _panels(layer, findings[layer.name])
            if panels:
                yield "umap_findings", report.map_by_finding(chart.points, panels)
        shown = spread_out(chart.points)
        images = dict(zip(shown, self._pixels(self.training.iloc[shown]), strict=True))
        yield "umap_images", report.map_with_images(chart.points, images)

        ends = model.embed(list(self.tested["path"][:8]))
        if lines := [np.linspace(a, b, _PATH_STEPS) for a, b in zip(ends[::2], ends[1::2], strict=False)]:
            rendered, paths = [model.render(line) for line in lines], [chart.project(line) for line in lines]
            yield "interpolations", report.interpolations(chart.points, rendered, paths)

    def _sweeps(self) -> Figure:
        """Each concept moves the test image nearest its boundary, which leaves room in both directions."""
        model, images, findings = self.model, {}, {}
        rows = self.tested[:200]
        latents = model.embed(list(rows["path"]))
        definitions = model.stage(Concepts).definitions_in(self.manifest.vocabulary)
        for name, concept in model.concepts.items():
            distances = np.abs(concept.scores(latents))
            if name in definitions:  # of an image in neither class, the score says little
                classes = concept_classes(
                    definitions[name], self.manifest.findings.loc[rows.index], self.manifest.vocabulary
                )
                distances += np.where(classes == NEITHER, distances.max() + 1, 0)
            start = model.read_one(rows["path"].iloc[np.argmin(distances)])
            images[name], captions = edited(start, 0, [{name: amount} for amount in _AMOUNTS])
            findings[name] = [caption.findings or {"caption": caption.text} for caption in captions or []]
        return report.concept_sweeps(_AMOUNTS, images, findings)

    def _pixels(self, rows: pd.DataFrame) -> np.ndarray:
        return np.stack([read_image(path, self.model.settings.data.image_size) for path in rows["path"]])


def _panels(layer: TissueLayer, findings: pd.Series) -> dict[str, pd.Categorical]:
    """The layer's terms, and each group of modifiers that occurs: together they would be too many colours."""
    parts = [layer.findings.get(finding, ()) for finding in findings]
    groups = {layer.name: tuple(layer.terms)} | {
        f"{layer.name}: {' or '.join(g)}": g for g in layer.modifiers
    }
    panels = {}
    for title, group in groups.items():
        labels = [next((part for part in stated if part in group), "") for stated in parts]
        if any(labels):
            panels[title] = pd.Categorical(labels, [*group, ""], ordered=layer.graded and title == layer.name)
    return panels
