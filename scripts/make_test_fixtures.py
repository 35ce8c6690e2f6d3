"""Train the small models that the tests share, into tests/fixtures/trained. It takes about five minutes.

Run it after adding a stage, or changing tests/fixtures/micro.toml or the preset "tiny". Name one to make only that.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import skincaption as sc
from skincaption.stages import STAGES, linked
from skincaption.store.bundle import write_bundle
from skincaption.synthetic import write_patches

FIXTURES = Path(__file__).parents[1] / "tests/fixtures"


def micro(folder: Path) -> None:
    """Sixty patches, and a finished run of a few steps of every stage."""
    manifest = write_patches(folder / "data", 60, size=32)
    sc.train(manifest, folder / "run", "tiny", FIXTURES / "micro.toml", STAGES[1:])
    for logs in folder.glob("run/*/tensorboard"):  # their files are named after the machine
        shutil.rmtree(logs)


def skin(folder: Path) -> None:
    """The preset "tiny", trained for long enough to have learnt something."""
    stages = "vqgan,captioner,features,concepts,familiarity,arae,alignment"
    with tempfile.TemporaryDirectory() as scratch:
        bundle = sc.train(
            skin_patches(Path(scratch) / "data"), Path(scratch) / "run", "tiny", stages=stages
        ).bundle
    halved = {
        name: replace(
            bundle.stages[name], weights=[one.astype("float16") for one in bundle.stages[name].weights]
        )
        for name in ("features", "arae", "alignment")
    }
    write_bundle(replace(bundle, stages=linked(bundle.settings, {**bundle.stages, **halved})), folder)


def skin_patches(folder: Path) -> Path:
    return write_patches(folder, 1200, size=64)


if __name__ == "__main__":
    for make in (micro, skin):
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as made:
                make(Path(made))
                shutil.make_archive(
                    str(FIXTURES / "trained" / make.__name__), "xztar", made, owner="root", group="root"
                )
