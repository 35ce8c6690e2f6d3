"""An evaluation as plain-text tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from skincaption.metrics.agreement import raters_table

_HEADLINES = {"mean_accuracy": "mean accuracy", "imageclef_bleu": "ImageCLEF"}
_ROUTES = {"fine": "fine codes", "vqgan": "VQ-GAN", "features": "feature autoencoder"}


def evaluation_text(results: Mapping[str, Any]) -> str:
    kind = (
        f"Cross-validation in {results['folds']} folds"
        if "folds" in results
        else f"Split '{results['split']}'"
    )
    heading = f"{kind}: {results['n']} images in {results['groups']} independent groups."
    parts = ["\n".join([heading, *(f"Note: {note}." for note in results["notes"])])]
    if results["captions"]:
        parts += _captions(results["captions"])
    if results.get("comparison"):
        parts.append(_comparison(results["comparison"]))
    if results.get("masks"):
        parts.append(_masks(results["masks"]))
    if results.get("raters"):
        parts.append(
            f"The raters against each other, and the model against each\n{raters_table(results['raters'])}"
        )
    if results["images"]:
        parts.append(_images(results["images"]))
    if results["generated"]:
        parts.append(_generated(results["generated"]))
    if results["concepts"]:
        parts.append(_concepts(results["concepts"]))
    return "\n\n".join(parts)


def _captions(captions: Mapping[str, Any]) -> Iterator[str]:
    methods = captions["methods"]
    if "accuracy" in next(iter(methods.values())):
        yield _table(
            f"Generated captions: % right per layer (95% interval over groups), n = {captions['n']}",
            {
                name: {layer: _interval(score) for layer, score in scores["accuracy"].items()}
                | {"mean": _interval(scores["mean_accuracy"])}
                | {f"{layer} kappa": _number(kappa, ".2f") for layer, kappa in scores["kappa"].items()}
                for name, scores in methods.items()
            },
        )
        yield _table(
            "Balanced accuracy in %: the mean sensitivity over a layer's true findings",
            {
                name: {layer: _interval(score) for layer, score in scores["balanced_accuracy"].items()}
                for name, scores in methods.items()
            },
        )
        yield from _findings(*next(iter(methods.items())))
    yield _table(
        f"Text scores in %. Of the true captions, {_percent(captions['distinct_true'])} are distinct. The token "
        "score is teacher-forced, as in\nThomas et al., and counts template words: it is not caption accuracy.",
        {
            name: ({"ungrammatical": _percent(scores["ungrammatical"])} if "ungrammatical" in scores else {})
            | {
                "distinct": _percent(scores["distinct"]),
                "BLEU": _percent(scores["bleu"]),
                "ImageCLEF": _interval(scores["imageclef_bleu"]),
                "teacher-forced tokens": _percent(scores.get("teacher_forced_token_accuracy")),
            }
            for name, scores in methods.items()
        },
    )
    leads = {}
    for name, scores in methods.items():
        if "lead_over_shuffled" in scores:
            leads[f"{name} over shuffled images"] = scores["lead_over_shuffled"]
            leads |= {f"{name} over {other}": lead for other, lead in scores["lead_over_baselines"].items()}
    yield _table(
        "Lead in points, image by image. If its interval holds 0, no lead is shown.",
        {
            name: {label: _interval(lead[key]) for key, label in _HEADLINES.items() if key in lead}
            for name, lead in leads.items()
        },
    )


def _findings(method: str, scores: Mapping[str, Any]) -> Iterator[str]:
    yield _table(
        f"Each finding against the rest of its layer, in % ({method})",
        {
            f"{layer}: {finding}": {"n": one["n"]}
            | {key: _interval(one[key]) for key in ("sensitivity", "specificity")}
            for layer, findings in scores["findings"].items()
            for finding, one in findings.items()
        },
    )
    if scores["calibration"]:
        yield _table(
            f"Calibration in % ({method}): the mean probability of the chosen finding, and the expected error",
            {
                layer: {key: _percent(share) for key, share in one.items()}
                for layer, one in scores["calibration"].items()
            },
        )


def _comparison(comparison: Mapping[str, Any]) -> str:
    names = {"first": "first model", "second": "second model", "difference": "second less first"}
    return _table(
        "The two models on the same images, in %. All other tables are of the first.",
        {
            names[key]: {layer: _interval(score) for layer, score in scores.get("accuracy", {}).items()}
            | {label: _interval(scores[key]) for key, label in _HEADLINES.items() if key in scores}
            for key, scores in comparison.items()
        },
    )


def _masks(masks: Mapping[str, Any]) -> str:
    return _table(
        f"Outlines, n = {masks['n']}: Dice in % as the mean over groups, and the median error of thickness",
        {
            layer: {
                "Dice": _interval(scores["dice"]),
                "error, µm": _number(scores.get("error_um"), ".1f"),
                "error, %": _percent(scores.get("relative_error")),
                "bias, µm": _number(scores.get("bias_um"), ".1f"),
                "measured": f"{scores['measured']} of {scores['measurable']}"
                if "measured" in scores
                else "-",
            }
            for layer, scores in masks["layers"].items()
        },
    )


def _images(images: Mapping[str, Any]) -> str:
    frechet, kernel = ("FID", "KID") if images["is_fid"] else ("Frechet", "kernel")
    caveat = "" if images["is_fid"] else "; this is not FID, which needs the features 'inception'"
    return _table(
        f"Reconstructions. Distances are on {images['features']}{caveat}.",
        {
            f"{_ROUTES[route]}, {split}": {
                "n": scores["n"],
                frechet: _number(scores["frechet_distance"], ".4g"),
                kernel: _number(scores["kernel_distance"], ".3g"),
                "L1": _number(scores.get("l1"), ".4f"),
                "PSNR": _number(scores.get("psnr"), ".1f"),
                "SSIM": _number(scores.get("ssim"), ".3f"),
                "codes used": f"{scores['codes_used']}/{scores['codebook_size']}",
                "perplexity": _number(scores["perplexity"], ".0f"),
            }
            for split, routes in images["splits"].items()
            for route, scores in routes.items()
        },
    )


def _generated(kinds: Mapping[str, Any]) -> str:
    return _table(
        "Generated pictures. The model's own captioner reads the drawings back, which flatters them.",
        {
            kind: {
                "n": scores["n"],
                "kernel": _number(scores["kernel_distance"], ".3g"),
                "findings read back, %": _percent(scores.get("read_back")),
            }
            for kind, scores in kinds.items()
        },
    )


def _concepts(concepts: Mapping[str, Any]) -> str:
    return _table(
        "Concept classifiers, in %. Positive means more of the concept.",
        {
            f"{name}, {split}": {"+ n": scores["positive"], "- n": scores["negative"]}
            | {key: _percent(scores[key]) for key in ("accuracy", "sensitivity", "specificity")}
            for name, splits in concepts.items()
            for split, scores in splits.items()
        },
    )


def _table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    table = pd.DataFrame.from_dict(dict(rows), orient="index").map(lambda cell: f" {cell}")
    return f"{title}\n{table.rename(columns=' {}'.format).to_string()}"


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, f"z{style}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:z.1f}"


def _interval(score: Mapping[str, float | None]) -> str:
    bounds = "" if score["low"] is None else f" ({_percent(score['low'])} to {_percent(score['high'])})"
    return _percent(score["value"]) + bounds
