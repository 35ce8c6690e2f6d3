import http.client
import json
import subprocess
import sys
from urllib.parse import quote, urlsplit

import pandas as pd
import pytest

import skincaption as sc
from skincaption.study.label import label

SAVED_MAP = {
    "format_version": 1,
    "picture": "data:,",
    "size": [900, 100],
    "lines": [[[0, 50], [900, 50]]],
    "places": {"100,50": {"stretch": [[50, 50], [150, 50]], "corners": [[0, 0], [9, 0], [9, 9], [0, 9]]}},
}


def ask(address, route="", body=None, **headers):
    """The status and the body."""
    url = urlsplit(address)
    connection = http.client.HTTPConnection(url.hostname, url.port)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST" if body else "GET", url.path + route, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_only_the_printed_address_is_answered_also_through_a_tunnel(manifest, serve):
    address, before = serve(manifest), manifest.read_bytes()
    root = f"http://{urlsplit(address).netloc}/"
    change = {"image": pd.read_csv(manifest)["image"][0], "field": "dermis", "was": "", "now": "normal"}
    body = {"version": "", "changes": [change]}
    refused = [
        ask(root),
        ask(root + "guess/"),
        ask(root + "guess/", "sync", body),
        ask(address, Host="example.org"),
        ask(address, "sync", body, Origin="http://example.org"),
        ask(address, "sync", body, Origin="http://127.0.0.1:1"),
        ask(address, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="iframe"),
    ]
    assert {status for status, _ in refused} == {403} and manifest.read_bytes() == before
    assert urlsplit(address).hostname == "127.0.0.1"
    assert ask(address, "sync", {"changes": 1})[0] == 400
    assert ask(address, "sync", body, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    assert "The dermis appears normal." in manifest.read_text()


def test_nothing_is_served_but_the_manifests_pictures(manifest, serve, tmp_path):
    (tmp_path / "secret.json").write_text(json.dumps(SAVED_MAP))
    rows = pd.read_csv(manifest)
    unlisted, rows.loc[0, ["image", "slide"]] = rows["image"][0], ["../secret.json", "../../secret"]
    rows.to_csv(manifest, index=False)
    (manifest.parent / "maps").mkdir()
    address = serve(manifest)
    assert ask(address, f"image?name={rows['image'][1]}")[1].startswith(b"\xff\xd8")
    assert ask(address, f"image?name={unlisted}")[0] == ask(address, "image?name=manifest.csv")[0] == 404
    assert ask(address, "manifest.csv")[0] == 403
    for route in ("image?name=../secret.json", f"map?slide={quote('../../secret')}"):
        assert b"data:," not in ask(address, route)[1]


def test_patches_are_placed_on_a_saved_map_or_else_as_points(manifest, serve):
    (manifest.parent / "maps").mkdir()
    (manifest.parent / "maps/a.json").write_text(json.dumps(SAVED_MAP))
    address = serve(manifest)
    first, second = (json.loads(ask(address, f"map?slide={slide}")[1]) for slide in "ab")
    assert first["places"][:2] == [None, SAVED_MAP["places"]["100,50"] | {"angle": 0}]
    assert "picture" not in second and [one["stretch"][0][0] for one in second["places"]] == [
        100,
        200,
        300,
        400,
    ]


def test_the_page_is_served_without_tensorflow(manifest):
    program = (
        "import sys, urllib.request; from skincaption.study.label import label;"
        "page = label(sys.argv[1], port=0, browser=False);"
        "urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page.address).read();"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, manifest]).returncode == 0


def test_what_cannot_be_labelled_is_named(manifest, serve, tmp_path):
    with pytest.raises(sc.InputError, match="Choose another with --port"):
        label(manifest, port=urlsplit(serve(manifest)).port)
    with pytest.raises(sc.InputError, match=r"has no manifest\.csv"):
        label(tmp_path)
    manifest.write_text("image\na.png\na.png\n")
    with pytest.raises(sc.InputError, match=r"row 3: a\.png is repeated"):
        label(manifest)
    manifest.write_text("image\na.png\n")
    manifest.chmod(0o444)
    with pytest.raises(sc.InputError, match="read-only"):
        label(manifest)
