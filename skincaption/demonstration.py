"""`skincaption.demo`: the whole method on synthetic skin, with no download."""

from pathlib import Path

from skincaption.evaluation.captions import evaluate_captions
from skincaption.evaluation.selection import select
from skincaption.files import PathLike
from skincaption.report import caption_examples
from skincaption.report.style import save
from skincaption.stages.run import train
from skincaption.synthetic import draw_patch, write_patches

_PATCHES, _SIZE, _SHOWN = 1500, 64, 6
_UNSEEN_SEED = 1


def demo(out: PathLike = "demo") -> str:
    """Train `tiny` on synthetic skin in `out`, caption unseen patches, and return a short report."""
    folder = Path(out)
    manifest = folder / "synthetic" / "manifest.csv"
    if not manifest.exists():
        write_patches(manifest.parent, _PATCHES, _SIZE)
    model = train(manifest, folder / "run", "tiny", stages=["vqgan", "captioner"])

    patches = [draw_patch((_UNSEEN_SEED, index)) for index in range(_SHOWN)]
    images, truth = [patch.image for patch in patches], [patch.caption for patch in patches]
    predicted = [caption.text for caption in model.caption(images)]
    picture = save(caption_examples(images, truth, predicted), folder / "captions.png")
    lines = [
        f"True:      {wanted}\nPredicted: {given}\n" for wanted, given in zip(truth, predicted, strict=True)
    ]

    scores, _ = evaluate_captions(model, select(manifest, model, "test"))
    assert scores is not None
    lines.append(f"Sentences that are right on {scores['n']} unseen patches:")
    for method in ("transformer", "transformer, shuffled images"):
        shares = (
            f"{layer} {score['value']:.0%}" for layer, score in scores["methods"][method]["accuracy"].items()
        )
        lines.append(f"  {method}: {', '.join(shares)}")
    return "\n".join([*lines, f"\nPicture: {picture}", f"Model:   {folder / 'run' / 'model'}"])
