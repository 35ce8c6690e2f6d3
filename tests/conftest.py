import functools
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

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
