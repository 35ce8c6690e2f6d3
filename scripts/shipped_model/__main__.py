"""Train the model that `skincaption.load()` returns, into OUT/model. The same command resumes."""

import argparse
from pathlib import Path

from runs import assembled, trained_parts

import skincaption as sc
from skincaption.store.bundle import write_bundle

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the public data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--keep-codes", metavar="MODEL", help="take its VQ-GAN, fine codes and ARAE")
    arguments = parser.parse_args()
    data, out = arguments.data.resolve(), arguments.out.resolve()
    codes = sc.load(arguments.keep_codes) if arguments.keep_codes else None
    parts = trained_parts(data, out, codes)
    write_bundle(assembled(parts, data, out), out / "model")
