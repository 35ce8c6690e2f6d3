import functools
import gc
import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

import skincaption as sc
from skincaption.cli import main
from skincaption.store import locations

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

ROOT = Path(__file__).parents[1]
RECIPES = runpy.run_path(str(ROOT / "scripts/make_test_fixtures.py"))
SLOW_FIXTURES = {"skin_model", "micro_run", "unbroken_run", "shipped", "two_devices", "shared", "browse"}

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Reference outputs and public data, which lie beside the checkout and are not ours to publish."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
def seeded_vgg(tmp_path_factory):
    """Weight files for VGG16 and VGG19 by the recipe of the reference outputs, so nothing is downloaded."""
    import keras

    @functools.cache
    def weights_file(name):
        network = getattr(keras.applications, name.upper())(include_top=False, weights=None)
        for index, kernel in enumerate(weight for weight in network.weights if weight.ndim == 4):
            scale = np.sqrt(2 / np.prod(kernel.shape[:3]))
            kernel.assign(
                (np.random.RandomState(index).standard_normal(kernel.shape) * scale).astype("float32")
            )
        path = tmp_path_factory.mktemp("vgg") / f"{name}.weights.h5"
        network.save_weights(path)
        return path

    return weights_file


def pytest_addoption(parser):
    parser.addoption("--retrain", action="store_true", help="train the stored fixtures afresh")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained model, or else a file, run in the same process. The longest start first."""

    def group(item):
        return "skin" if "skin_model" in item.fixturenames else item.path.stem

    longest = [
        "skin",
        "test_resume",
        "test_notebooks",
        "test_run",
        "test_devices",
        "test_docs",
        "test_conformance",
        "test_export",
        "test_describe",
        "test_cli",
    ]
    items.sort(key=lambda item: [*longest, group(item)].index(group(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
        if "skin_model" in item.fixturenames:
            item.add_marker(pytest.mark.learnt)
        if SLOW_FIXTURES & {*item.fixturenames} or item.get_closest_marker("thorough"):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Two logical devices stand in for two GPUs. TensorFlow allows this only before its first operation."""
    if tf := sys.modules.get("tensorflow"):
        device = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(device, [tf.config.LogicalDeviceConfiguration()] * 2)
        tf.debugging.disable_traceback_filtering()  # its wrappers slow down the building of graphs
        sys.modules["keras"].config.disable_traceback_filtering()
    # On so few points, compiling UMAP costs more than it saves.
    os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
    # Graphs are millions of small objects, among which the collector would keep looking in vain.
    gc.freeze()
    gc.set_threshold(100_000, 20, 50)


@pytest.fixture(scope="session")
def two_devices():
    """One for the whole process: the collective operations of two strategies clash."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def micro_config():
    """Overrides `tiny` so that every stage takes a few steps, with dropout and the discriminator on."""
    return Path(__file__).parent / "fixtures" / "micro.toml"


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Makes a folder in whichever test process first needs it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def made(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return made


@pytest.fixture(scope="session")
def trained(once, request):
    """A folder that scripts/make_test_fixtures.py has stored or, with --retrain, makes now."""

    def unpack(name, out):
        shutil.unpack_archive(ROOT / f"tests/fixtures/trained/{name}.tar.xz", out, filter="data")

    def folder(name):
        return once(
            name, RECIPES[name] if request.config.getoption("retrain") else functools.partial(unpack, name)
        )

    return folder


@pytest.fixture(scope="session")
def micro_manifest(trained):
    return trained("micro") / "data/manifest.csv"


@pytest.fixture(scope="session")
def micro_run(trained):
    """A finished run of every stage. Copy it before changing it."""
    return trained("micro") / "run"


@pytest.fixture(scope="session")
def unbroken_run(micro_manifest, micro_config, once):
    """Trains some stages as in `micro_run`, but on this machine, whose rounding may differ."""
    return lambda stages: once(
        "-".join(stages), lambda out: sc.train(micro_manifest, out, "tiny", micro_config, stages)
    )


@pytest.fixture(scope="session")
def shipped():
    return sc.load()


@pytest.fixture
def micro_as_shipped(micro_run):
    """For tests of what surrounds a model, which the real one would only slow down."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locations, "SHIPPED", micro_run / "model")
        yield patch


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        cache = tmp_path_factory.mktemp("cache")
        patch.setattr("platformdirs.user_cache_path", lambda _: cache)
        yield


@pytest.fixture(scope="session")
def skin_manifest(once):
    return once("skin-data", RECIPES["skin_patches"]) / "manifest.csv"


@pytest.fixture(scope="session")
def skin_model(trained):
    """`tiny`, trained for long enough to have learnt something."""
    return sc.load(trained("skin"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and gives (exit status or message, stdout, stderr)."""

    # Or `main` would switch oneDNN on for the tests that follow.
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", os.environ.get("TF_ENABLE_ONEDNN_OPTS", "0"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["skincaption", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
