import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.parallel import check_workers, in_another_process, run_each


def raising(error):
    def job():
        raise error

    return job


@pytest.mark.parametrize("workers", [1, ThreadPoolExecutor(2)])
def test_a_job_that_fails_is_named_unless_all_would(workers, capsys):
    jobs = {
        3: raising(InputError("bad")),
        5: raising(KeyError("odd")),
        7: lambda: progress.note("hello") or 1,
    }
    outcomes = dict(run_each(jobs, workers))
    assert (outcomes[3].error, outcomes[7].result) == ("bad", 1)
    assert f"{jobs[5]}: KeyError: 'odd'" in outcomes[5].error
    assert capsys.readouterr().err == "hello\n"
    with pytest.raises(OSError, match="full"):
        list(run_each(jobs | {9: raising(OSError("full"))}, workers))


def test_a_process_that_dies_loses_only_its_own_job():
    outcomes = dict(run_each({0: lambda: os._exit(9), 1: lambda: os._exit(9), 2: os.getpid, 3: os.getpid}, 2))
    assert ["worker died" in outcomes[number].error for number in range(4)] == [True, True, False, False]
    assert outcomes[2].result not in (None, os.getpid())


def test_a_job_in_another_process_gives_its_notes_and_then_its_error(capsys):
    def job():
        progress.note(str(os.getpid()))
        raise InputError("bad")

    with pytest.raises(InputError, match="bad"), in_another_process(job):
        progress.note("meanwhile")
    first, process = capsys.readouterr().err.split()
    assert first == "meanwhile" and int(process) != os.getpid()


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2", None])
def test_impossible_workers_are_refused(workers):
    with pytest.raises(InputError, match="number from 1"):
        check_workers(workers)


def test_only_native_lines_are_hidden_while_tensorflow_is_imported(tmp_path):
    (tmp_path / "tensorflow.py").write_text(
        "import os, sys; os.write(2, b'banner'); print('ours', file=sys.stderr)"
    )
    script = "from skincaption.core.parallel import prepare_process; prepare_process(); import tensorflow"
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stderr == "ours\n"
