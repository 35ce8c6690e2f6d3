import numpy as np
import pytest

from skincaption import InputError, losses
from skincaption.losses.backbones import Preset, feature_pyramid
from skincaption.synthetic import draw_patch

REAL, FAKE = np.array([[2.0, 0.0], [-1.0, -1.0]], "float32"), np.array([[-2.0, 0.5], [1.0, 1.0]], "float32")


def test_adversarial_losses_by_hand():
    np.testing.assert_allclose(losses.discriminator_loss(REAL, FAKE, "hinge"), [0.5 + 0.75, 4])
    np.testing.assert_allclose(losses.generator_loss(FAKE, "hinge"), [0.75, -1])
    np.testing.assert_allclose(losses.generator_loss(FAKE), np.log1p(np.exp(-FAKE)).mean(1), rtol=1e-6)
    with pytest.raises(ValueError, match="'non_saturating' or 'hinge'"):
        losses.generator_loss(FAKE, "wasserstein")


def test_caption_loss_skips_padding():
    loss = losses.caption_loss(np.array([[4, 3, 0], [4, 4, 3]]), np.zeros((2, 3, 5), "float32"))
    np.testing.assert_allclose(loss, np.log(5) * np.array([2, 3]), rtol=1e-6)


def assert_zero_only_for_the_same_image(loss):
    image, noise = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 1, 32, 32, 3)).astype("float32")
    same, near, far = loss(image.repeat(3, 0), np.concatenate([image, image + noise / 10, image + noise]))
    assert same < 1e-6 < near < far


@pytest.mark.parametrize("backbone", ["vgg16", "hf://timm/resnet18.a1_in1k"])
def test_perceptual_loss_is_zero_only_for_the_same_image(backbone, seeded_vgg):
    weights = seeded_vgg(backbone) if backbone == "vgg16" else None
    assert_zero_only_for_the_same_image(losses.PerceptualLoss(backbone, weights))


def test_a_vgg_preset_gives_a_map_for_each_of_its_five_blocks(tmp_path):
    import keras_nlp

    keras_nlp.models.VGGBackbone([2, 2, 3, 3, 3], [4, 5, 6, 7, 8]).save_to_preset(str(tmp_path))
    pyramid, _ = feature_pyramid(str(tmp_path), None, None)
    assert [output.shape[-1] for output in pyramid.outputs] == [4, 5, 6, 7, 8]


@pytest.mark.thorough
def test_the_hub_s_vgg16_is_a_perceptual_loss():
    try:
        Preset("hf://timm/vgg16.tv_in1k")
    except InputError:
        pytest.skip("VGG16 cannot be downloaded here")
    assert_zero_only_for_the_same_image(losses.PerceptualLoss("hf://timm/vgg16.tv_in1k"))


def test_texture_loss_prefers_other_nuclei_to_none_and_punishes_a_grid():
    tissue = draw_patch(0, findings={"epidermis": "full-thickness dysplasia"}).image / np.float32(127.5) - 1
    target, elsewhere = tissue[120:184, :64], tissue[120:184, 100:164]
    flat = np.zeros_like(target) + target.mean(axis=(0, 1))
    grid = elsewhere + 0.1 * (np.indices((64, 64, 1)).sum(axis=0) % 2).astype("float32") - 0.05
    targets, predictions = np.stack([target] * 4), np.stack([target, elsewhere, flat, grid])
    same, moved, blurred, gridded = losses.TextureLoss("hf://timm/resnet18.a1_in1k")(targets, predictions)
    assert same < 1e-3 < moved < min(blurred, gridded)
    pixelwise = losses.l2_loss(targets, predictions)
    assert pixelwise[2] < pixelwise[1]


def test_missing_weights_are_never_replaced_by_random_ones(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise Exception("URL fetch failure")

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", offline)
    with pytest.raises(InputError, match="Cannot download the ImageNet weights of vgg16"):
        losses.PerceptualLoss("vgg16")
    with pytest.raises(InputError, match="Cannot load vgg19 weights"):
        losses.PerceptualLoss("vgg19", tmp_path / "absent.h5")
    with pytest.raises(InputError, match="is not vgg16, vgg19"):
        losses.PerceptualLoss("vgg17")
