import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import skincaption as sc
from skincaption.data.augmentation import augmented_by_layer, bent_mask
from skincaption.stages.segmenter import Segmenter
from skincaption.synthetic import draw_patch, write_patches

QUICK = {"data": {"image_size": 32}}


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return write_patches(tmp_path_factory.mktemp("masked"), 100, size=32)


@pytest.mark.parametrize("seed", range(4))
def test_an_image_and_its_mask_are_bent_alike(seed):
    mask = draw_patch(seed, size=128).mask
    image = np.where(mask == 2, 90, 240).astype(np.uint8)[..., None].repeat(3, axis=2)
    bent = bent_mask(mask, np.random.default_rng(seed))
    green = augmented_by_layer(image, mask, np.random.default_rng(seed))[..., 1]
    is_dark = green < (green[bent == 2].mean() + green[bent != 2].mean()) / 2
    assert np.mean(is_dark == (bent == 2)) > 0.97 > np.mean(is_dark == (mask == 2))


@pytest.mark.slow
def test_a_manifests_masks_train_it_and_evaluate_measures_it(masked, tmp_path):
    model = sc.train(masked, tmp_path / "run", "tiny", QUICK, stages="segmenter")
    evaluation = sc.evaluate(masked, model)
    epidermis = evaluation.results["masks"]["layers"]["epidermis"]
    assert epidermis["dice"]["value"] > 0.75
    assert 0 < epidermis["error_um"] < 25
    assert "Dice" in str(evaluation)

    changed = shutil.copytree(masked.parent, tmp_path / "changed")
    for path in (changed / "masks").iterdir():
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    with pytest.raises(sc.TrainingError, match="has another mask"):
        sc.train(changed / "manifest.csv", tmp_path / "run", "tiny", QUICK, stages="segmenter")


def test_a_mirror_image_gets_the_mirrored_mask_and_the_same_caption(shipped):
    images = np.stack([draw_patch(seed).image for seed in range(4)])
    np.testing.assert_array_equal(shipped.segment(images[:, :, ::-1]), shipped.segment(images)[:, :, ::-1])
    for one, mirrored in zip(shipped.caption(images), shipped.caption(images[:, :, ::-1]), strict=True):
        assert (one.text, one.probabilities) == (mirrored.text, mirrored.probabilities)


def test_bad_masks_are_all_named_before_training(masked, tmp_path):
    folder = shutil.copytree(masked.parent, tmp_path / "data")
    masks = [folder / name for name in pd.read_csv(masked)["mask"]]
    Image.new("L", (16, 16)).save(masks[0])
    Image.new("L", (32, 32), 7).save(masks[1])
    masks[2].unlink()
    with pytest.raises(
        sc.InputError, match=r"(?s)3 mask.*row 2.*16 x 16.*row 3.*such as 7.*row 4.*does not exist"
    ):
        sc.train(folder / "manifest.csv", tmp_path / "run", "tiny", stages="segmenter")


def test_it_says_when_there_are_no_masks(masked, tmp_path):
    pd.read_csv(masked).drop(columns="mask").to_csv(bare := masked.with_name("bare.csv"), index=False)
    with pytest.raises(sc.InputError, match="needs a column 'mask'"):
        sc.train(bare, tmp_path / "run", "tiny", stages="segmenter")


@pytest.mark.parametrize(("keratin", "epidermis"), [(10, 50), (10, 330), (200, 50), (150, 600)])
def test_layers_are_followed_beyond_the_patch_to_their_ends(keratin, epidermis):
    """Each pixel here holds its own layer, so the network has nothing to do."""

    def read_rows(first, count):
        depth = np.arange(first, first + count) - 85
        layers = (depth >= -keratin).astype(np.uint8) + (depth >= 0) + (depth >= epidermis)
        return np.broadcast_to(layers[:, None, None], (count, 256, 3))

    stage = Segmenter.__new__(Segmenter)
    stage.masks, patch = lambda pixels: pixels[..., 0], read_rows(0, 256)
    pixels, mask, first_row = stage.followed(patch, patch[..., 0], read_rows)
    np.testing.assert_array_equal(pixels, read_rows(first_row, len(pixels)))
    np.testing.assert_array_equal(mask, pixels[..., 0])
    assert np.bincount(mask[:, 0])[1:3].tolist() == [keratin, epidermis]
    assert np.sum(mask[:, 0] == 0) <= 96 and np.sum(mask[:, 0] == 3) <= max(96, 171 - epidermis)
