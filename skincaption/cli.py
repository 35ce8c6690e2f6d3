"""The command line. Each command is a thin call of a Python function, which it imports only when run."""

import json
import os
import sys
import textwrap
from contextlib import nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import skincaption as sc
from skincaption.core import progress
from skincaption.core.errors import SkinCaptionError
from skincaption.core.parallel import prepare_process

if TYPE_CHECKING:
    from skincaption.slides import PatchSettings

ManifestFile = Annotated[Path, typer.Argument(help="A CSV or .xlsx file with an 'image' column.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A TOML file of settings that override the preset.")]
ModelFolder = Annotated[
    str | None,
    typer.Option(help="A folder such as RUN/model, or hf://OWNER/NAME. Default: the shipped model."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Slides = Annotated[
    list[Path],
    typer.Argument(help="Whole slides or plain images of H&E skin, or a table with a 'slide' column."),
]
Epidermis = Annotated[
    Path | None,
    typer.Option(help="A GeoJSON or XML annotation, a mask, or a folder of them. Default: trace it."),
]
Mpp = Annotated[float | None, typer.Option(help="Microns per pixel. Default: from each file.")]
Label = Annotated[str | None, typer.Option(help="The annotation's class for the epidermis.")]
AnnotationOffset = Annotated[
    tuple[float, float] | None, typer.Option(metavar="X Y", help="Pixels to add to the annotation.")
]
FieldUm = Annotated[float | None, typer.Option(help="A patch's width in microns. Default: 321.5.")]
Step = Annotated[float | None, typer.Option(help="The step, as a share of that width. Default: 1/3.")]
Size = Annotated[int | None, typer.Option(help="A patch's width in pixels. Default: 256.")]
Headroom = Annotated[float | None, typer.Option(help="The share of a patch above the anchor. Default: 1/3.")]
Anchor = Annotated[
    str | None, typer.Option(help="surface (the top of the living epidermis; the default) or line.")
]
Upright = Annotated[
    bool | None, typer.Option(help="Turn each patch level, keratin on top. Default: upright.")
]
MinFocus = Annotated[float | None, typer.Option(help="Drop patches less sharp than this; 0 keeps all.")]
Prune = Annotated[
    bool, typer.Option("--prune", help="Delete earlier patches that the manifest no longer lists.")
]
Workers = Annotated[int, typer.Option(help="Work on so many slides at once, each in a process of its own.")]


def patch_settings(arguments: dict[str, Any]) -> "PatchSettings":
    """Of a command's arguments. An option that was not given stays unset."""
    from skincaption.settings.schema import validated
    from skincaption.slides import PatchSettings

    given = {name: arguments[name] for name in PatchSettings.model_fields if arguments[name] is not None}
    return validated(PatchSettings, given, "these options")


_MOST_PRINTED_SLIDES = 10

ReportFolder = Annotated[Path, typer.Option(help="The folder for the report, its tables and the patches.")]


def demo(out: ReportFolder = Path("demo")) -> None:
    """Describe a generated section with the shipped model."""
    sc.demo(out)
    _print_summary(out)


def describe(
    slides: Annotated[
        list[Path],
        typer.Argument(
            help="Whole slides or plain images, a table with a 'slide' column, or a study folder."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for the report, its tables and the patches. A study folder needs none."
        ),
    ] = None,
    epidermis: Epidermis = None,
    mpp: Mpp = None,
    model: ModelFolder = None,
    label: Label = None,
    annotation_offset: AnnotationOffset = None,
    field_um: FieldUm = None,
    step: Step = None,
    size: Size = None,
    headroom: Headroom = None,
    anchor: Anchor = None,
    upright: Upright = None,
    min_focus: MinFocus = None,
    prune: Prune = False,
    workers: Workers = 1,
    edits: Annotated[
        bool, typer.Option(help="Draw the sliders' pictures for the worst place of each slide.")
    ] = True,
) -> None:
    """Caption slides along their epidermis, and write report.html, tables and GeoJSON for QuPath."""
    settings = patch_settings(locals())
    sc.describe(slides, out, epidermis, mpp, model, settings, prune, workers, edits)
    _print_summary(out or slides[0])


def _print_summary(out: Path) -> None:
    from skincaption.data.tables import read_table
    from skincaption.study.folder import Study

    slides = read_table(out / "slides.csv", "slide")
    if "description" in slides and len(slides) <= _MOST_PRINTED_SLIDES:
        for name, description in zip(slides["slide"], slides["description"], strict=True):
            if description:
                print(textwrap.fill(f"{name}: {description}", 100), end="\n\n")
    progress.note(Study(out / "manifest.csv").notice)
    print(out / "report.html")


_BATCH, _FEW = 32, 4


def caption(
    images: Annotated[list[Path], typer.Argument(help="Upright patches, keratin on top.")],
    model: ModelFolder = None,
    method: Annotated[
        str | None, typer.Option(help="transformer or arae. Default: the first that the model has.")
    ] = None,
    decoding: Annotated[
        str | None, typer.Option(help="greedy, beam or vocabulary. Default: the model's setting.")
    ] = None,
    as_json: AsJson = False,
    imageclef: Annotated[bool, typer.Option("--imageclef", help="Print an ImageCLEF submission.")] = False,
    encoder: Annotated[
        str | None, typer.Option(help="That which the model was trained with, if any.")
    ] = None,
) -> None:
    """Describe images. One that cannot be read is named, and the rest are still captioned."""
    from skincaption.data.images import read_image
    from skincaption.layers._backend import without_graphs

    loaded = sc.load(model, encoder)
    results: list[tuple[str, sc.Caption]] = []
    for start in progress.track(range(0, len(images), _BATCH), "Captioning"):
        paths = []
        for path in images[start : start + _BATCH]:
            try:
                whole = read_image(path)
            except sc.InputError as error:
                progress.note(f"Error: {error}")
                continue
            if max(whole.shape[:2]) > 1.1 * min(whole.shape[:2]):
                progress.note(
                    f"{path}: only the central square is used. `skincaption patches` cuts up a section."
                )
            paths.append(str(path))
        with without_graphs() if len(images) <= _FEW else nullcontext():
            results += zip(paths, loaded.caption(paths, method, decoding) if paths else [], strict=True)

    progress.note(loaded.notice)
    for name, result in results:
        if result.flag:
            progress.note(f"Warning: {name} is flagged as {result.flag}. Do not trust its caption.")
        elif result.unsure:
            progress.note(f"{name}: the model is unsure of the {' and the '.join(result.unsure)}.")
    if as_json:
        fields = [
            {"image": p}
            | {key: getattr(c, key) for key in ("text", "findings", "confidence", "flag", "unsure")}
            for p, c in results
        ]
        print(json.dumps(fields, indent=2))
    elif imageclef:
        for name, result in results:
            print(f"{Path(name).stem}\t{result.text}")
    else:
        for name, result in results:
            print(f"{name}\t{result.text}" if len(images) > 1 else result.text)
    if len(results) < len(images):
        raise typer.Exit(1)


class Layout(StrEnum):
    thomas = "thomas"
    imageclef = "imageclef"


def patches(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the patches, their manifest and the overlays.")],
    epidermis: Epidermis = None,
    mpp: Mpp = None,
    field_um: FieldUm = None,
    step: Step = None,
    size: Size = None,
    headroom: Headroom = None,
    anchor: Anchor = None,
    upright: Upright = None,
    min_focus: MinFocus = None,
    label: Label = None,
    annotation_offset: AnnotationOffset = None,
    prune: Prune = False,
    workers: Workers = 1,
) -> None:
    """Cut upright patches along the epidermis. Whatever is typed into the manifest survives a rerun."""
    settings = patch_settings(locals())
    sc.extract_patches(slides, out, epidermis, mpp, settings, prune, workers)
    print(out / "manifest.csv")


def import_captions(
    sources: Annotated[list[Path], typer.Argument(help="Caption files, or folders of them.")],
    layout: Annotated[
        Layout,
        typer.Option(help="thomas: 'index: caption' lines, a file per slide. imageclef: 'id<TAB>caption'."),
    ],
    out: Annotated[Path, typer.Option(help="The manifest to write.")],
    images: Annotated[
        Path | None, typer.Option(help="The images' folder. Default: beside each source.")
    ] = None,
    split: Annotated[list[str] | None, typer.Option(help="The split of each source, in order.")] = None,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out captions with no image.")
    ] = False,
) -> None:
    """Make a manifest from the skin paper's caption files, or from ImageCLEF's or ROCO's."""
    from skincaption import importers

    print(importers.import_captions(sources, out, layout.value, images, split, skip_missing))


Preset = Annotated[str | None, typer.Option(help="original, paper, small or tiny. Default: small.")]
Seed = Annotated[int | None, typer.Option(help="For weights, data order and dropout. Default: 0.")]
StartFrom = Annotated[
    str | None, typer.Option(help="A model to fine-tune, or 'shipped'. Its settings are the default.")
]
Encoder = Annotated[
    str | None,
    typer.Option(
        help="A frozen encoder in place of the VQ-GAN: hf://OWNER/NAME, or an .npz or .h5 file of features."
    ),
]
_STAGES = "Some of vqgan,fine,captioner,features,concepts,familiarity,prior,drawing,segmenter,arae,alignment."
Stages = Annotated[
    str | None,
    typer.Option(help=f"{_STAGES} Default: all but the last two, as far as the preset and the data allow."),
]


def check(
    manifest: ManifestFile,
    config: ConfigFile = None,
    start_from: StartFrom = None,
    stages: Stages = None,
    encoder: Encoder = None,
) -> None:
    """Validate a manifest, count images and findings per split, and say what training would lose."""
    print(sc.check(manifest, config, start_from, stages, encoder).to_string())


def train(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="The run folder. The result is OUT/model.")],
    preset: Preset = None,
    config: ConfigFile = None,
    stages: Stages = None,
    seed: Seed = None,
    start_from: StartFrom = None,
    encoder: Encoder = None,
) -> None:
    """Train a model. The same command resumes.

    A VQ-GAN of any preset but tiny downloads a network for its perceptual loss on first use.
    """
    sc.train(manifest, out, preset, config, stages, seed, start_from=start_from, encoder=encoder)
    print(out / "model")


def crossval(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="Folder for each fold's run, the scores and predictions.csv.")],
    folds: Annotated[int, typer.Option(help="Each holds whole patients, else slides.")] = 5,
    preset: Preset = None,
    config: ConfigFile = None,
    stages: Annotated[
        str | None, typer.Option(help=f"{_STAGES} Default: the captioner and what it needs.")
    ] = None,
    seed: Seed = None,
    start_from: StartFrom = None,
    encoder: Encoder = None,
) -> None:
    """Train without each fold in turn, and score the pooled predictions. The same command resumes."""
    print(
        sc.crossval(
            manifest, out, folds, preset, config, stages, seed, start_from=start_from, encoder=encoder
        )
    )


def export(
    out: Annotated[Path, typer.Option(help="The SavedModel's folder.")], model: ModelFolder = None
) -> None:
    """Write a SavedModel that runs with TensorFlow alone."""
    print(sc.export(out, model))


def evaluate(
    manifest: ManifestFile,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A folder such as RUN/model, or hf://OWNER/NAME; twice to compare two. Default: the shipped model."
        ),
    ] = None,
    split: Annotated[str, typer.Option(help="test, validation, train, or all for new data.")] = "test",
    out: Annotated[
        Path | None, typer.Option(help="Folder for the table, JSON, predictions and figures.")
    ] = None,
    features: Annotated[
        str, typer.Option(help="For the Frechet distance: texture, inception (FID; a download) or hf://NAME.")
    ] = "texture",
    features_weights_file: Annotated[
        Path | None, typer.Option(help="Keras InceptionV3 weights without the top, instead of the download.")
    ] = None,
    as_json: AsJson = False,
    encoder: Annotated[
        list[str] | None, typer.Option(help="For each model that was trained with one, in order.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also score slides that the model has met.")
    ] = False,
) -> None:
    """Measure captions, reconstructions and concepts, beside baselines."""
    models, encoders = [], list(encoder or [])
    names: list[str | None] = [*model] if model else [None]
    for name in names:
        loaded = sc.load(name)
        models.append(sc.load(name, encoders.pop(0)) if encoders and "encoder" in loaded.stages else loaded)
    if encoders:
        raise sc.InputError(f"No model was trained with an encoder, for which {encoders[0]} could stand.")
    evaluation = sc.evaluate(manifest, models, split, out, features, features_weights_file, include_seen)
    print(json.dumps(evaluation.results, indent=2) if as_json else evaluation)


def explore(
    manifest: ManifestFile,
    out: Annotated[Path, typer.Option(help="Folder for the figures.")],
    model: ModelFolder = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides which examples are shown.")] = 0,
) -> None:
    """Draw reconstructions, captions, attention, UMAPs, interpolations and concept sweeps."""
    print(*sc.explore(manifest, out, model, seed), sep="\n")


def draw(
    caption: Annotated[str, typer.Argument(help="Sentences of the vocabulary. Layers left out are free.")],
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")],
    n: Annotated[int, typer.Option(help="How many.")] = 4,
    seed: Annotated[int, typer.Option(help="The same one gives the same pictures.")] = 0,
    model: ModelFolder = None,
) -> None:
    """Generate patches that show what a caption says."""
    from skincaption.study.draw import write_drawings

    print(*write_drawings(caption, out, n, seed, model), sep="\n")
    progress.note("These pictures are generated. They are not tissue.")


def label(
    folder: Annotated[Path, typer.Argument(help="A folder from `patches` or `describe`, or any manifest.")],
    model: ModelFolder = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the first free one from 8642.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
    vocabulary: Annotated[
        Path | None, typer.Option(help="A vocabulary file. Default: the folder's, or the model's.")
    ] = None,
    rater: Annotated[
        str | None, typer.Option(help="Your name, to keep your findings apart from other raters'.")
    ] = None,
) -> None:
    """Caption patches on a local page, with the tissue in view. Each change is saved to the manifest."""
    from skincaption.study.label import label as serve

    with serve(folder, model, port, browser, vocabulary, rater) as page, suppress(KeyboardInterrupt):
        print(page.address, flush=True)
        progress.note("Open that address. Each change is saved at once; Ctrl+C ends.")
        page.wait()


app = typer.Typer(
    help="Describe skin histology in a pathologist's words. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, describe, caption, patches):
    app.command()(command)
app.command("import")(import_captions)
for model_command in (check, train, evaluate, explore, export, crossval, draw, label):
    app.command()(model_command)


def main() -> None:
    # TensorFlow reads this when it is imported. The library leaves it alone, because a user's own network would
    # then be very slow on a batch of one; a command runs only networks that `layers._backend.through` guards.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    prepare_process()
    try:
        app(prog_name="skincaption")
    except (SkinCaptionError, OSError) as error:
        sys.exit(f"Error: {error}")
