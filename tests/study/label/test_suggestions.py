import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import skincaption as sc
from skincaption.study.label.manifest import Change, LiveManifest
from skincaption.study.label.suggestions import Suggester, corrected, standardised

MICRO = Path(__file__).parents[2] / "fixtures/format_1/run/model"


def once_status_is(suggester, status):
    for _ in range(1200):
        if (latest := suggester.ask(0))["status"] == status or latest["version"] < 0:
            break
        time.sleep(0.05)
    assert latest["status"] == status
    return latest


@pytest.mark.parametrize("stages", [("vqgan", "captioner", "features"), ("vqgan",)])
def test_suggestions_follow_what_is_confirmed_and_are_not_saved(manifest, stages):
    bundle = sc.load(MICRO).bundle
    model = sc.Model(replace(bundle, stages={name: bundle.stages[name] for name in stages}))
    live = LiveManifest(manifest, model.vocabulary)
    images = list(live.snapshot().rows["image"])
    live.image_path(images[-1]).write_text("damaged")
    suggester = Suggester(live, model, prefers_recorded=False)
    try:
        first = once_status_is(suggester, "The model's own")
        assert (min(first["findings"][2][:-1]) >= 0) == ("captioner" in stages)
        live.apply([Change(image, "dermis", "", "displaced") for image in images[:4]])
        assert once_status_is(suggester, "Learnt from 4 of yours")["findings"][2] == [4] * 11 + [-1]
    finally:
        suggester.stop()
    assert manifest.read_text().count("The dermis") == 4


def test_what_the_tables_count_is_shown_whatever_is_learnt(described):
    live = LiveManifest(described)
    images = list(live.snapshot().rows["image"])
    live.apply([Change(image, "dermis", "", "displaced") for image in images[:4]])
    suggester = Suggester(live, MICRO, prefers_recorded=True)
    while suggester._read_some(live.snapshot()):
        pass
    suggester._publish(live.snapshot())
    assert suggester._latest["findings"][2][4:] == [0] * 8
    assert max(suggester._latest["margins"][2][4:]) < 0  # so "least sure" leads there first


def test_a_poor_model_is_overruled_and_a_good_one_is_not():
    random = np.random.default_rng(0)
    truth = np.arange(200) % 3
    confirmed = np.where(np.arange(200) < 15, truth, -1)
    noise, right, wrong = (
        random.normal(size=(200, 20)),
        np.eye(3)[truth],
        np.eye(3)[random.permutation(truth)],
    )
    telling = noise + 3 * right @ random.normal(size=(3, 20))
    assert (corrected(standardised(telling), wrong, confirmed).argmax(axis=1) == truth).mean() > 0.95
    assert (corrected(standardised(noise), right, confirmed).argmax(axis=1) == truth).all()
