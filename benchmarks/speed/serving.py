"""A worker's side: run each task that is named on standard input, and answer with its time."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

# A task, and how many images it handles.
Task = tuple[Callable[[], Any], int]


def serve(tasks: dict[str, Task], flop: dict[str, float]) -> None:
    print(json.dumps({"tasks": list(tasks), "flop": flop}), flush=True)
    for line in sys.stdin:
        task, images = tasks[line.strip()]
        start = time.perf_counter()
        result = np.asarray(task())
        reply = {
            "seconds": (time.perf_counter() - start) / images,
            "result": result[0].ravel()[:256].tolist(),
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }
        print(json.dumps(reply), flush=True)
