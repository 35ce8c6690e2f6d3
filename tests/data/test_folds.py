from dataclasses import replace

import pytest

import skincaption as sc
from skincaption.data.manifest import read_manifest
from skincaption.study.crossval import folds_of, splits_for


@pytest.fixture(scope="module")
def manifest(micro_manifest):
    return read_manifest(micro_manifest)


@pytest.mark.parametrize("count", [2, 3, 5, 6])
def test_every_fold_has_whole_slides_to_test_train_and_validate_on(manifest, count):
    folds = folds_of(manifest, count, 0)
    assert set(folds) == set(range(1, count + 1))
    for fold in range(1, count + 1):
        splits = splits_for(manifest, folds, fold, 0)
        assert splits.nunique() == 3
        assert splits.groupby(manifest.rows["slide"]).nunique().max() == 1


def test_a_finding_of_two_slides_is_spread_whatever_the_order_of_the_rows(manifest):
    is_rare = manifest.rows["slide"].isin(manifest.rows["slide"].unique()[[1, 4]])
    findings = manifest.findings.assign(
        keratin="", epidermis="", dermis=is_rare.map({True: "inflammation", False: "normal"})
    )
    rare = replace(manifest, findings=findings)
    for seed in range(5):
        folds = folds_of(rare, 2, seed)
        assert folds[is_rare].nunique() == 2
        assert folds_of(replace(rare, rows=rare.rows[::-1]), 2, seed).sort_index().equals(folds)


@pytest.mark.parametrize(("count", "message"), [(7, "6 independent"), (1, "at least 2")])
def test_impossible_folds_are_refused(manifest, count, message):
    with pytest.raises(sc.InputError, match=message):
        folds_of(manifest, count, 0)
