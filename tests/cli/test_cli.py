import json
import subprocess
import sys


def test_help_and_check_do_not_import_tensorflow(micro_manifest):
    script = f"""
import sys, skincaption
from skincaption.cli import app
app(["--help"], standalone_mode=False)
app(["check", {str(micro_manifest)!r}], standalone_mode=False)
assert not {{"tensorflow", "keras"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "full-thickness dysplasia" in result.stdout


def test_a_mistake_is_one_message_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "skincaption", "train", "absent.csv", "--out", "run"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "Error: Cannot read absent.csv: No such file or directory. Check the path.\n"
    assert not list(tmp_path.iterdir())


def test_fine_tune_the_shipped_model_then_caption_real_skin(shared, cli, tmp_path):
    short = "epochs = 1\nmax_steps_per_epoch = 2\nmax_validation_steps = 1\naugmented_copies = 1\n"
    (tmp_path / "short.toml").write_text(f"[vqgan]\n{short}warmup_epochs = 0\n[captioner]\n{short}")
    header, *lines = (shared / "data/iec-generated/manifest.csv").read_text().splitlines()
    (tmp_path / "manifest.csv").write_text("\n".join([header, *lines[::80]]))
    (tmp_path / "images").symlink_to(shared / "data/iec-generated/images")
    options = "--start-from", "shipped", "--config", tmp_path / "short.toml", "--stages", "vqgan,captioner"
    status, out, _ = cli("train", tmp_path / "manifest.csv", "--out", tmp_path / "run", *options)
    assert (status, out) == (0, f"{tmp_path / 'run/model'}\n")
    status, out, _ = cli("caption", shared / "data/slides/skin.jpg", "--model", tmp_path / "run/model")
    assert (status, out.count("."), out.startswith("The upper layer")) == (0, 3, True)


def test_a_bad_image_is_named_and_the_others_are_captioned(micro_run, micro_manifest, cli, tmp_path):
    good = micro_manifest.parent / "images/synthetic_00000.png"
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:200])
    status, out, err = cli("caption", tmp_path / "cut.png", good, "--model", micro_run / "model", "--json")
    (result,) = json.loads(out)
    assert (status, result["image"], result["text"].count("."), len(result["confidence"])) == (
        1,
        str(good),
        3,
        3,
    )
    assert "cut.png" in err
    status, out, _ = cli("caption", good, "--model", micro_run / "model", "--method", "arae", "--imageclef")
    assert (status, out.split("\t")[0], out.count("\n")) == (0, "synthetic_00000", 1)


def test_a_run_folder_is_not_a_model(micro_run, cli):
    assert "Did you mean" in cli("caption", "a.png", "--model", micro_run)[0]


def test_evaluate_prints_json_and_hides_the_test_split_from_validation(micro_run, micro_manifest, cli):
    status, out, _ = cli(
        "evaluate", micro_manifest, "--model", micro_run / "model", "--split", "val", "--json"
    )
    results = json.loads(out)
    assert (status, results["split"], list(results["concepts"]["dysplasia"])) == (
        0,
        "validation",
        ["train", "validation"],
    )
