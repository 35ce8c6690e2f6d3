"""What a model keeps of a frozen encoder: how to know it again, and the mean and deviation of its features."""

from typing import cast

from skincaption.run.job import Job
from skincaption.stages.encoders import Encoder, fit
from skincaption.store.bundle import Stage


def train(job: Job) -> Stage:
    captioned = job.data.rows("train", captioned=True)
    grids = job.raw_encoded(captioned if len(captioned) else job.data.rows("train"), None, flips=False)
    return fit(cast(Encoder, job.encoder), grids)
