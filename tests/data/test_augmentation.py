import numpy as np

from skincaption.data.augmentation import augmented
from skincaption.synthetic import draw_patch
from skincaption.training.examples import Variants

IMAGES = np.stack([draw_patch(seed, 64, {"keratin": "thin keratosis"}).image for seed in range(3)])


def test_glass_stays_on_top_while_the_stain_changes():
    copies = np.stack([augmented(IMAGES[0], np.random.default_rng(seed)) for seed in range(20)])
    assert copies[:, :4].min() > 200
    assert (copies[:, 32:].mean(axis=(1, 2, 3)) < copies[:, :4].mean(axis=(1, 2, 3)) - 20).all()
    assert np.ptp(copies[:, 32:, :, 1].mean(axis=(1, 2))) > 20


def test_variants_are_the_images_their_mirrors_and_copies_that_depend_on_the_row_alone():
    variants = Variants(IMAGES, flips=True, augmented=2, seed=1)
    everything = variants[np.arange(len(variants))]
    np.testing.assert_array_equal(everything[:6], np.concatenate([IMAGES, IMAGES[:, :, ::-1]]))
    np.testing.assert_array_equal(variants[np.array([10, 7])], everything[[10, 7]])
    assert len({image.tobytes() for image in everything}) == 12
    assert (Variants(IMAGES, True, 2, seed=2)[np.array([7])] != everything[7]).any()


def test_a_crop_is_a_piece_of_its_image():
    (crop,) = Variants(IMAGES, flips=False, crop=16)[np.array([1])]
    windows = np.lib.stride_tricks.sliding_window_view(IMAGES[1], (16, 16, 3))
    assert (windows == crop).all(axis=(2, 3, 4, 5)).any()


def test_wide_copies_of_a_pale_and_a_dark_slide_cover_each_other():
    density = -np.log(np.maximum(IMAGES[0], 1) / IMAGES[0].max(axis=(0, 1)))
    pale, dark = ((245 * np.exp(-gain * density)).astype(np.uint8) for gain in (0.5, 1.6))

    def greens(image, kind):
        return [
            augmented(image, np.random.default_rng(seed), kind=kind)[32:, :, 1].mean() for seed in range(60)
        ]

    assert min(greens(pale, "wide")) < dark[32:, :, 1].mean() + 10
    assert max(greens(dark, "wide")) > pale[32:, :, 1].mean() - 10
    assert np.ptp(greens(pale, "shape")) < np.ptp(greens(pale, "wide")) / 3


def test_a_row_keeps_the_colours_that_runs_have_begun_with():
    means = {
        "shape": [[160, 114, 186], [176, 137, 197]],
        "mild": [[145, 84, 176], [190, 139, 202]],
        "wide": [[175, 159, 191], [185, 139, 186]],
    }
    for kind, expected in means.items():
        copies = [
            augmented(IMAGES[0], np.random.default_rng(seed), np.s_[20:40, :30], kind) for seed in range(2)
        ]
        np.testing.assert_allclose(np.mean(copies, axis=(1, 2)), expected, atol=0.7)
