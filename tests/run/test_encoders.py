"""Models on a frozen encoder: a function, a file of features, or a hub's backbone."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import skincaption as sc
from skincaption.data.images import read_image
from skincaption.settings.config import resolve_settings
from skincaption.settings.schema import read_toml
from skincaption.stages.encoders import Encoder
from skincaption.synthetic import write_patches

pytestmark = pytest.mark.slow
QUICK = {"captioner": {"epochs": 8}, "concepts": {"min_examples": 5}}


def bands(images):
    """The mean colour and the contrast of each of 16 rows."""
    rows = images.reshape(len(images), 16, -1, 3) / 255
    return np.concatenate([rows.mean(axis=2), rows.std(axis=2)], axis=1).reshape(len(images), -1)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    manifest = write_patches(tmp_path_factory.mktemp("patches"), 400, size=64)
    pd.read_csv(manifest).drop(columns="mask").to_csv(manifest, index=False)
    return manifest


@pytest.fixture(scope="module")
def folder(manifest, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    sc.train(manifest, out, "tiny", QUICK, encoder=bands)
    return out / "model"


def test_captions_concepts_flags_and_neighbours_work_from_a_function(folder, manifest):
    model, image = sc.load(folder, encoder=bands), manifest.parent / pd.read_csv(manifest)["image"][3]
    assert model.stages == ("encoder", "captioner", "concepts", "familiarity")
    results = sc.evaluate(manifest, model).results
    assert results["captions"]["methods"]["transformer"]["lead_over_shuffled"]["mean_accuracy"]["low"] > 0.1
    assert results["concepts"]["dysplasia"]["test"]["accuracy"] > 0.8
    assert model.caption(255 - read_image(image))[0].flag
    assert model.similar(image, among=manifest, k=1)["path"][0] == str(image)
    for pictures in (
        lambda: model.edit(image, "dysplasia"),
        lambda: model.reconstruct(image),
        lambda: model.draw("The dermis appears normal."),
        lambda: sc.export(folder.parent / "saved", model),
    ):
        with pytest.raises(sc.ModelError, match="need a VQ-GAN"):
            pictures()


def test_the_alignment_learns_from_the_encoder(manifest, tmp_path):
    config = {"arae": {"closing_rounds": 0, "critic_steps": 0, "epochs": 20}, "alignment": {"epochs": 20}}
    model = sc.train(manifest, tmp_path, "tiny", config, "arae,alignment", encoder=bands)
    assert (model.stages, model.settings.alignment.source) == (("encoder", "arae", "alignment"), "encoder")
    scores = sc.evaluate(manifest, sc.load(tmp_path / "model", encoder=bands)).results["captions"]
    assert scores["methods"]["arae"]["lead_over_shuffled"]["mean_accuracy"]["low"] > 0


def test_another_encoder_or_none_is_refused(folder, manifest, tmp_path):
    for other in (lambda images: bands(images)[:, ::-1], lambda images: bands(images)[:, :7]):
        with pytest.raises(sc.ModelError, match="trained on the encoder bands"):
            sc.load(folder, encoder=other)
    with pytest.raises(sc.ModelError, match="needs the encoder bands"):
        sc.load(folder).caption(np.zeros((64, 64, 3), "uint8"))
    with pytest.raises(sc.InputError, match="Pictures need a VQ-GAN"):
        sc.train(manifest, tmp_path, stages="features", encoder=bands)


def test_a_file_of_the_same_features_serves_and_another_does_not(folder, manifest, tmp_path):
    names = list(pd.read_csv(manifest)["image"])
    paths = [manifest.parent / name for name in names]
    features = bands(np.stack([*map(read_image, paths)]))
    np.savez(tmp_path / "same.npz", images=names, features=features)
    np.savez(tmp_path / "other.npz", images=names, features=features[:, ::-1])
    from_file, from_function = (sc.load(folder, one) for one in (tmp_path / "same.npz", bands))
    np.testing.assert_allclose(from_file.embed(paths[:5]), from_function.embed(paths[:5]), atol=1e-5)
    with pytest.raises(sc.ModelError, match="other features"):
        sc.load(folder, tmp_path / "other.npz")
    with pytest.raises(sc.InputError, match="as paths"):
        from_file.embed(read_image(paths[0]))


@pytest.mark.parametrize(
    ("shape", "grid"),
    [((5,), (1, 1, 5)), ((17, 5), (4, 4, 5)), ((14, 14, 5), (8, 8, 5)), ((5, 4, 4), None), ((12, 5), None)],
)
def test_vectors_grids_and_tokens_are_told_apart(shape, grid):
    encoder = Encoder(lambda images: np.ones((len(images), *shape)), resolve_settings("tiny"))
    if grid:
        np.testing.assert_allclose(encoder.features(np.zeros((2, 1)), []), np.ones((2, *grid)), rtol=1e-6)
    else:
        with pytest.raises(sc.InputError, match="gave the shape"):
            encoder.features(np.zeros((2, 1)), [])


@pytest.mark.thorough
def test_a_hub_encoder_is_found_again_but_never_downloaded_unasked(micro_manifest, tmp_path):
    name, config = "hf://timm/resnet18.a1_in1k", {"captioner": {"epochs": 1}}
    trained = sc.train(micro_manifest, tmp_path / "run", "tiny", config, "captioner", encoder=name)
    image = next((micro_manifest.parent / "images").iterdir())
    np.testing.assert_allclose(sc.load(tmp_path / "run/model").embed(image), trained.embed(image), atol=1e-4)
    index = shutil.copytree(tmp_path / "run/model", tmp_path / "other") / "model.json"
    content = json.loads(index.read_text())
    content["stages"]["encoder"]["details"]["name"] = "hf://nobody/nothing"
    index.write_text(json.dumps(content))
    with pytest.raises(sc.ModelError, match="Name it with --encoder"):
        sc.load(tmp_path / "other").embed(image)


def test_a_missing_download_says_how_to_fetch_it(monkeypatch, micro_manifest, tmp_path):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(sc.InputError, match=r"offline.*hf download facebook/dinov2-small"):
        sc.train(micro_manifest, tmp_path, "tiny", encoder="hf://facebook/dinov2-small")


def test_a_corrected_file_of_features_is_noticed_by_the_run_and_by_similar(micro_manifest, tmp_path):
    rows = pd.read_csv(micro_manifest)
    paths, file = [micro_manifest.parent / name for name in rows["image"]], tmp_path / "features.npz"
    features = bands(np.stack([*map(read_image, paths)]))
    np.savez(file, images=list(rows["image"]), features=features)
    model = sc.train(micro_manifest, tmp_path / "run", "tiny", stages="concepts", encoder=file)
    assert model.similar(paths[0], micro_manifest, k=2)["distance"][1] > 0

    features[7] = features[0]
    np.savez(file, images=list(rows["image"]), features=features)
    found = sc.load(tmp_path / "run/model", file).similar(paths[0], micro_manifest, k=2)
    assert (found["image"][1], found["distance"][1]) == (rows["image"][7], 0)
    with pytest.raises(sc.TrainingError, match="the hash of the file of features was"):
        sc.train(micro_manifest, tmp_path / "run", "tiny", stages="concepts", encoder=file)


@pytest.mark.parametrize(("every", "is_stored"), [(4, False), (1, True)])
def test_a_name_beside_the_findings_is_not_stored_and_free_text_says_that_it_is(
    every, is_stored, micro_manifest, micro_config, tmp_path, capsys
):
    rows = pd.read_csv(micro_manifest).drop(columns="mask")
    rows["image"] = [micro_manifest.parent / image for image in rows["image"]]
    rows.loc[::every, "caption"] += " Discussed with Surname."
    rows.to_csv(tmp_path / "named.csv", index=False)
    config = read_toml(micro_config)
    config["arae"] |= {"epochs": 1, "critic_steps": 0, "closing_rounds": 0}
    stages = "arae" if is_stored else "arae,captioner"
    model = sc.train(tmp_path / "named.csv", tmp_path / "run", "tiny", config, stages, encoder=bands)
    capsys.readouterr()
    model.save(tmp_path / "saved")
    assert ("surname" in (tmp_path / "saved/model.json").read_text()) == is_stored
    for said in (capsys.readouterr().err, (tmp_path / "saved/README.md").read_text()):
        assert ("holds words of its training captions" in said) == is_stored
