from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skincaption import InputError, Vocabulary

SKIN = Vocabulary.load()
EXAMPLE = Path(__file__).parents[2] / "data_specs/examples/vocabulary.toml"
any_findings = st.fixed_dictionaries(
    {layer.name: st.sampled_from(list(layer.findings)) for layer in SKIN.layers}
)


@given(any_findings, st.sampled_from([str, str.upper, lambda text: text.replace(" ", "  ").rstrip(".")]))
def test_printed_findings_parse_back(findings, retype):
    parsed = SKIN.parse(retype(SKIN.format(findings)))
    assert (parsed.findings, parsed.problems) == (findings, ())


@pytest.mark.parametrize(
    ("sentence", "finding"),
    [
        ("The upper layer shows fragmented and thick parakeratosis", "thick and fragmented parakeratosis"),
        (
            "the upper layer shows thin, partially detached keratosis .",
            "thin and partially detached keratosis",
        ),
        (
            "The upper layer appears basket-weave keratosis with focal parakeratosis",
            "basket weave keratosis with focal parakeratosis",
        ),
        ("The epidermis shows full thickness dysplasia", "full-thickness dysplasia"),
        ("The epidermis shows full - thickness dysplasia .", "full-thickness dysplasia"),
        ("The upper layer shows thin thick keratosis", None),
        ("The upper layer shows thin thin keratosis", None),
        ("The upper layer shows fragmented and parakeratosis", None),
        ("The dermis shows no inflammation", None),
        ("The dermis shows inflammation?", None),
        ("The dermis appears normal. The dermis shows inflammation.", None),
    ],
)
def test_sentences(sentence, finding):
    assert list(SKIN.parse(sentence).findings.values()) == [finding] * bool(finding)


def test_the_captions_of_the_authors_own_model(shared):
    captions = pd.read_csv(shared / "data/iec-generated/authors_model_captions.csv")["caption"]
    is_clean = captions.map(lambda text: not SKIN.parse(text).problems)
    assert is_clean[:20].all()
    assert not is_clean[
        captions.str.contains("shows shows|full damaged|solar thickness|thin thin|focal focal")
    ].any()


def test_users_can_replace_the_vocabulary():
    parsed = Vocabulary.load(EXAMPLE).parse("The nuclei show focal severe crowding. Mitoses are rare.")
    assert (parsed.findings, parsed.problems) == ({"nuclei": "focal severe crowding", "mitoses": "rare"}, ())


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("terms = {}", "terms"),
        ('terms = {"a. b" = "is"}', "terms"),
        ('terms = {a = "is", "big a" = "is"}\nmodifiers = [["big"]]', "read alike"),
        ('terms = {a = "is"}\nmodifiers = [' + '["b", "c", "d"],' * 30 + "]", "the limit is 500"),
        ('terms = {a = "is"}\nordered = true', "ordered: unknown key"),
    ],
)
def test_a_faulty_vocabulary_is_explained(layer, message, tmp_path):
    (tmp_path / "v.toml").write_text(f'[[layers]]\nname = "x"\nsubject = "It"\n{layer}')
    with pytest.raises(InputError, match=message):
        Vocabulary.load(tmp_path / "v.toml")
