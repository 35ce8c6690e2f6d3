from skincaption.settings.config import resolve_settings
from skincaption.stages import StagedModel
from skincaption.stages.arae import Alignment
from skincaption.stages.captioner import Captioner
from skincaption.stages.vqgan import VQGAN
from skincaption.store.bundle import Bundle


def untrained(kind, preset, **record):
    return kind(StagedModel(Bundle(resolve_settings(preset), {}, {})), kind.Record.model_construct(**record))


def test_original_has_the_authors_weight_counts():
    vqvae = untrained(VQGAN, "original").new_network()
    assert vqvae.encoder.count_params() == 16_051_776
    assert vqvae.decoder.count_params() == 21_845_123
    assert untrained(VQGAN, "original").new_discriminator().count_params() == 2_765_697
    assert untrained(Captioner, "original", tokens=[]).new_network().count_params() == 59_066


def test_paper_adds_three_working_attentions():
    vqvae, attention = untrained(VQGAN, "paper").new_network(), 2 * 512 + 4 * (512 * 512 + 512)
    assert vqvae.encoder.count_params() == 16_051_776 + 2 * attention
    assert vqvae.decoder.count_params() == 21_845_123 + attention


def test_the_alignment_network_has_the_size_of_its_description():
    assert round(untrained(Alignment, "paper").new_network().count_params() / 1e6, 1) == 16.3
