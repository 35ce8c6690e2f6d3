import numpy as np
import pytest

from skincaption.layers._backend import through


@pytest.mark.parametrize(("onednn", "rows", "seen"), [("1", 1, 2), ("1", 3, 3), ("0", 1, 1)])
def test_onednn_never_gets_a_batch_of_one(onednn, rows, seen, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda _: [])
    result = through([lambda batch: batch * len(batch)], np.ones((rows, 2), "float32"))
    np.testing.assert_array_equal(result, np.full((rows, 2), seen))
