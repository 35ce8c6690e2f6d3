"""Pictures from the shipped model. `benchmarks/pictures.py` is the long form."""

import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.metrics.pixels import fidelity
from skincaption.stages.editing import within_own_stain
from skincaption.stages.pictures import Prior


@pytest.fixture(scope="module")
def unseen(shared):
    """Of the slide that no stage that makes pictures has seen."""
    return np.stack(
        [read_image(path) for path in sorted(shared.glob("data/real-skin/images/fasciitis*"))[::8]]
    )


def test_reconstructions_keep_the_cells(shipped, unseen):
    assert fidelity(unseen, shipped.reconstruct(unseen))["ssim"].mean() > 0.8


def test_an_edit_of_nothing_gives_the_patch_and_its_caption_and_flag(shipped, unseen):
    for image in (unseen[0], unseen[0, ::-1]):
        edit, (caption,) = shipped.edit(image, "dysplasia", 0), shipped.caption(image)
        np.testing.assert_array_equal(edit.image, image)
        assert (edit.caption.text, edit.caption.flag, edit.baseline_caption.flag) == (
            caption.text,
            *[caption.flag] * 2,
        )
    assert caption.flag == "not upright"


@pytest.mark.parametrize("name", ["shipped", "shipped-2"], ids=["by pixels", "by fine codes"])
def test_an_edit_of_the_dermis_changes_the_dermis_and_keeps_the_glass(name, unseen):
    change = np.abs(sc.load(name).edit(unseen[1], "inflammation", 3).image.astype(int) - unseen[1]).mean(
        axis=(1, 2)
    )
    assert (change[:30].mean() < 1.5, change[-60:].mean() > 10) == (True, True)


def test_what_an_edit_paints_is_never_green_and_the_rest_is_untouched(unseen):
    painted = unseen[0].copy()
    painted[200:] = 90, 170, 110
    (picture,) = within_own_stain(unseen[0], painted[None])
    red, green, blue = picture[200:].mean(axis=(0, 1))
    assert green < min(red, blue)
    np.testing.assert_array_equal(picture[:200], unseen[0, :200])


def test_pictures_do_not_share_their_cells_or_depend_on_their_batch(shipped, unseen):
    pictures = shipped.decode(codes := shipped.encode(unseen[:3])).astype(float)
    assert np.abs(shipped.decode(codes[2:]) - pictures[2]).max() <= 2
    grain = np.diff(pictures[:, 150:, :, 1], axis=1).reshape(3, -1)
    assert np.abs(np.corrcoef(grain)[0, 1:]).max() < 0.1


@pytest.mark.slow
def test_a_prior_of_pixels_needs_no_fine_codes_and_stays_one_when_tuned(
    micro_manifest, micro_config, tmp_path
):
    settings = tomllib.loads(micro_config.read_text())
    of_pixels = settings | {"prior": settings["prior"] | {"draws_pixels": True}}
    first = sc.train(micro_manifest, tmp_path / "first", "tiny", of_pixels, "vqgan,prior")
    tuned = sc.train(micro_manifest, tmp_path / "tuned", "tiny", settings, "prior", start_from=first)
    assert list(tuned.stages) == ["vqgan", "prior"]
    before, after = (one.stage(Prior).network for one in (first, tuned))
    np.testing.assert_array_equal(after.axes, before.axes)
    assert before.deviations[0] > 2 * before.deviations[-1]
    assert 0 < np.abs(after.exit.kernel - before.exit.kernel).max() < 0.1
    assert tuned.decode(np.zeros((1, 4, 4), int)).shape == (1, 16, 16, 3)


def test_drawings_repeat_by_seed_and_show_what_was_asked(shipped):
    thick = shipped.draw("the epidermis shows full thickness dysplasia", n=3, seed=1)
    again, other = (
        shipped.draw("The epidermis shows full-thickness dysplasia.", 1, seed)[0] for seed in (1, 2)
    )
    assert np.abs(again.astype(int) - thick[0]).mean() < 1 < 10 < np.abs(other.astype(int) - thick[0]).mean()
    grades = [
        one.findings["epidermis"]
        for one in shipped.caption([*thick, *shipped.draw("The epidermis appears normal.", 2)])
    ]
    assert [grade.startswith(("severe", "full")) for grade in grades] == [True] * 3 + [False] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["The epidermis shows severe displasia."], "the nearest is 'severe dysplasia'"),
        ([""], "it is empty"),
        (["The upper layer appears eroded."], "met no keratin with 'eroded'"),
        (["The dermis appears normal.", 0], "1 to 1,000"),
        (["The dermis appears normal.", 1, -1], "seed"),
    ],
)
def test_what_cannot_be_drawn_is_named(shipped, arguments, message):
    with pytest.raises(sc.InputError, match=message):
        shipped.draw(*arguments)


def test_similar_finds_an_image_or_a_caption_and_reads_only_what_changed(
    skin_model, skin_manifest, tmp_path, monkeypatch
):
    rows = pd.read_csv(skin_manifest)[:80].assign(x=range(80))
    (tmp_path / "images").mkdir()
    for image in rows["image"]:
        shutil.copy(skin_manifest.parent / image, tmp_path / image)
    rows.to_csv(among := tmp_path / "manifest.csv", index=False)
    found = skin_model.similar(str(tmp_path / rows["image"][7]), among, k=5)
    assert (found["image"][0], found["slide"][0], found["x"][0], len(found)) == (
        *rows.loc[7, ["image", "slide"]],
        7,
        5,
    )
    assert found["distance"].is_monotonic_increasing
    assert (
        skin_model.similar("The epidermis shows severe dysplasia.", among, 6)["caption"]
        .str.contains("severe")
        .sum()
        >= 5
    )

    read, counts = sc.Model.read, []
    monkeypatch.setattr(
        sc.Model, "read", lambda model, images, *_: (counts.append(np.size(images)), read(model, images))[1]
    )
    Image.fromarray(query := read_image(tmp_path / rows["image"][7])[:, ::-1]).save(
        tmp_path / rows["image"][9]
    )
    assert (skin_model.similar(query, among)["image"][0], counts[1:]) == (rows["image"][9], [1])
