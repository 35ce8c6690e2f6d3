from skincaption.settings.config import resolve_settings
from skincaption.stages import networks


def test_original_has_the_authors_weight_counts():
    settings = resolve_settings("original")
    vqvae = networks.new_vqvae(settings)
    assert vqvae.encoder.count_params() == 16_051_776
    assert vqvae.decoder.count_params() == 21_845_123
    assert networks.new_discriminator(settings).count_params() == 2_765_697
    assert networks.new_captioner(settings, 100).count_params() == 59_066


def test_paper_adds_three_working_attentions():
    vqvae, attention = networks.new_vqvae(resolve_settings("paper")), 2 * 512 + 4 * (512 * 512 + 512)
    assert vqvae.encoder.count_params() == 16_051_776 + 2 * attention
    assert vqvae.decoder.count_params() == 21_845_123 + attention


def test_the_alignment_network_has_the_size_of_its_description():
    assert round(networks.new_alignment(resolve_settings("paper")).count_params() / 1e6, 1) == 16.3
