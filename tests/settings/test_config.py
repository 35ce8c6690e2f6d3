import pydantic
import pytest

from skincaption import InputError
from skincaption.settings.config import resolve_settings


@pytest.mark.parametrize("preset", ["original", "paper", "small", "tiny"])
def test_every_preset_has_the_papers_grid_and_latent_width(preset):
    settings = resolve_settings(preset)
    assert (settings.code_grid, settings.features.latent_width, len(settings.concepts.define)) == (16, 512, 5)
    with pytest.raises(pydantic.ValidationError):
        settings.seed = 1


def test_a_file_overrides_the_preset_and_its_paths_are_relative_to_it(tmp_path):
    text = '\ufeffseed = 3\r\n[vqgan]\r\nepochs = 2\r\ncodebook_decay = "none"\r\n[data]\r\nvocabulary = "v.toml"'
    (tmp_path / "c.toml").write_text(text, newline="")
    settings = resolve_settings("small", tmp_path / "c.toml")
    assert (settings.seed, settings.vqgan.epochs, settings.vqgan.codebook_decay) == (3, 2, None)
    assert (settings.vqgan.pixel_block, settings.data.vocabulary) == (4, tmp_path / "v.toml")
    assert resolve_settings("small", tmp_path / "c.toml", seed=0).seed == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[vqgan]\nepoch = 2", r"vqgan\.epoch: unknown key\. Did you mean vqgan\.epochs"),
        ("[vqgan]\nepochs = 0", r"vqgan\.epochs: .*greater than 0"),
        ("[vqgan]\nlearning_rate = nan", "finite"),
        ("[data]\nimage_size = 250", "multiple of 32"),
        ("[captioner]\nheads = 3", "multiple of heads"),
        ("vqgan = 3", "vqgan"),
        ("[vqgan\n", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("a." * 5000 + "a = 1", "over 200 full stops"),
    ],
    ids=range(9),
)
def test_mistakes_are_named(text, message, tmp_path):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve_settings("small", tmp_path / "c.toml")


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(InputError, match="Choose from paper, original, small, tiny"):
        resolve_settings("large")
