"""Any manifest as a tensorflow-datasets data set, built with no connection."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds

from skincaption.core.files import PathLike
from skincaption.data.images import read_image
from skincaption.data.manifest import read_manifest
from skincaption.data.splits import SPLITS
from skincaption.text.vocabulary import Vocabulary

__all__ = ["ManifestBuilder"]

_TEXT_COLUMNS = {"file": "image", "caption": "caption", "slide": "slide", "patient": "patient"}


class ManifestBuilder(tfds.core.GeneratorBasedBuilder):
    """The images of a manifest, in the splits that training uses.

    An example has `image` (uint8, of shape (height, width, 3)), the strings `file`, `caption`, `slide` and
    `patient`, and `findings`: a class label for each layer, or -1 where the caption states none.

    Args:
        manifest: A CSV or .xlsx file with an `image` column.
        data_dir: Where the data set is stored; by default, where tensorflow-datasets keeps its own.
        vocabulary: The layers and findings; by default the skin vocabulary.
        split_seed: Decides the splits, if the manifest has none.

    Example:
        >>> from skincaption.tfds import ManifestBuilder
        >>> builder = ManifestBuilder("data/manifest.csv", data_dir="datasets")
        >>> print("Preparing"); builder.download_and_prepare()  # doctest: +ELLIPSIS
        Preparing...
        >>> image, caption = next(iter(builder.as_dataset(split="train", as_supervised=True)))
        >>> image.dtype.name, image.shape[-1]
        ('uint8', 3)
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self,
        manifest: PathLike,
        *,
        data_dir: PathLike | None = None,
        vocabulary: Vocabulary | None = None,
        split_seed: int = 0,
    ) -> None:
        self._manifest = read_manifest(manifest, vocabulary, split_seed)
        self._labels = {layer.name: list(layer.findings) for layer in self._manifest.vocabulary.layers}
        # The library reuses whatever was built under a name, so the name must follow the content.
        rows = self._manifest.rows[[*_TEXT_COLUMNS.values(), "split", "digest"]]
        content = json.dumps(
            [rows.to_numpy().tolist(), self._manifest.findings.to_numpy().tolist(), self._labels]
        )
        config = tfds.core.BuilderConfig(name=hashlib.sha256(content.encode()).hexdigest()[:20])
        super().__init__(data_dir=data_dir, config=config)

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        """Copy the images into the data folder. Nothing is downloaded.

        Args:
            download_config: A `tfds.download.DownloadConfig`.
            **options: As in `tfds.core.DatasetBuilder.download_and_prepare`.
        """
        offline = (download_config or tfds.download.DownloadConfig()).replace(try_download_gcs=False)
        super().download_and_prepare(download_config=offline, **options)

    def _info(self) -> Any:
        features = {
            "image": tfds.features.Image(shape=(None, None, 3), encoding_format="png"),
            "findings": {
                layer: tfds.features.ClassLabel(names=names) for layer, names in self._labels.items()
            },
        } | {name: tfds.features.Text() for name in _TEXT_COLUMNS}
        return tfds.core.DatasetInfo(
            builder=self,
            description="Captioned images from a skincaption manifest.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "caption"),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        present = set(self._manifest.rows["split"])
        return {split: self._generate_examples(split) for split in SPLITS if split in present}

    def _generate_examples(self, split: str) -> Iterator[tuple[str, dict[str, Any]]]:
        rows = self._manifest.rows
        for number, row in rows[rows["split"] == split].iterrows():
            findings = {
                layer: finding or -1 for layer, finding in self._manifest.findings.loc[number].items()
            }
            texts = {name: row[column] for name, column in _TEXT_COLUMNS.items()}
            yield row["image"], {"image": read_image(row["path"]), "findings": findings, **texts}
