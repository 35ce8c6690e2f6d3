"""Train the model that `skincaption.load()` returns, into OUT/model. The same command resumes."""

import argparse
from pathlib import Path

from runs import FULL_RATE, RUNS, cautious, compacted, first_model, with_sources, with_stages

import skincaption as sc
from skincaption.store.bundle import write_bundle

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds iec-generated, real-skin and squamous")
    parser.add_argument("out", type=Path)
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=RUNS, help="train only these now")
    parser.add_argument("--bfloat16", action="store_true", help="faster priors, if the processor has it")
    arguments = parser.parse_args()
    config = {name: {"precision": "mixed_bfloat16"} for name in ("prior", "drawing") if arguments.bfloat16}
    config |= FULL_RATE
    out, bundle = arguments.out.resolve(), first_model()
    out.mkdir(parents=True, exist_ok=True)
    for name, (stages, manifest) in RUNS.items():
        if name in arguments.runs:
            sc.train(
                manifest(arguments.data, out), out / name, None, config, stages, start_from=sc.Model(bundle)
            )
        if (out / name / "model").exists():
            bundle = with_stages(bundle, sc.load(out / name / "model").bundle, stages.split(","))
    write_bundle(compacted(cautious(with_sources(bundle, arguments.data, out))), out / "model")
