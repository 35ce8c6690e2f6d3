"""Trains in child processes that die at chosen moments, and then once more to the end.

Arguments: manifest, run folder, config, stages, and each death as STAGE:MOMENT:SIGNAL. It prints exit codes.
"""

import multiprocessing
import os
import signal
import sys

import keras_nlp  # noqa: F401  imported once, before the children fork

import skincaption as sc
from skincaption.run import runner
from skincaption.stages import concepts
from skincaption.training import checkpoints, loop

STEP = 8


def arm(stage, moment, name):
    def die():
        os.kill(os.getpid(), getattr(signal, name))

    is_stopping, save, fit = loop.Loop._is_stopping, checkpoints.Checkpoints.save, concepts.fit_concept

    def after_a_step(self):
        if self.folder.name == stage and self.trainer.optimizer.iterations.numpy() == STEP:
            die()
        return is_stopping(self)

    def while_saving(self, position):
        if stage in self._manager.directory and position.history:
            # The files of the new checkpoint are on disk, but not yet recorded as the latest.
            self._manager._record_state = die
        save(self, position)

    if moment == "step":
        loop.Loop._is_stopping = after_a_step
    elif moment == "save":
        checkpoints.Checkpoints.save = while_saving
    elif moment == "fit":
        concepts.fit_concept = lambda *arguments: (die(), fit(*arguments))
    else:
        runner.write_bundle = lambda *_: die()


def attempt(death):
    if death:
        arm(*death.split(":"))
    manifest, out, config, stages = sys.argv[1:5]
    sc.train(manifest, out, "tiny", config, stages)


if __name__ == "__main__":
    for death in sys.argv[5:]:
        child = multiprocessing.get_context("fork").Process(target=attempt, args=(death,))
        child.start()
        child.join()
        print(child.exitcode, flush=True)
