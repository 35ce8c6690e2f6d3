import numpy as np
from sklearn.neighbors import KNeighborsRegressor

from skincaption.core.errors import InputError

LEAST_POINTS = 5
_NEIGHBOURS = 15


class LatentMap:
    """A two-dimensional UMAP of latent vectors, onto which further vectors can be placed."""

    def __init__(self, latents: np.ndarray, seed: int = 0) -> None:
        import umap

        if len(latents) < LEAST_POINTS:
            raise InputError(f"A map needs at least {LEAST_POINTS} images, not {len(latents)}.")
        neighbours = min(_NEIGHBOURS, len(latents) - 1)
        reducer = umap.UMAP(neighbours, min_dist=0.3, random_state=seed, n_jobs=1, compatibility_layout=True)
        self.points: np.ndarray = reducer.fit_transform(latents)
        # UMAP's own `transform` puts a vector somewhere else depending on the rest of its batch.
        self._placer = KNeighborsRegressor(neighbours, weights=lambda d: 1 / np.maximum(d, 1e-6) ** 4)
        self._placer.fit(latents.astype(float), self.points)

    def project(self, latents: np.ndarray) -> np.ndarray:
        """Each vector's place: a mean of its nearest mapped vectors' places, weighted by closeness."""
        return self._placer.predict(latents.astype(float))
