"""The page, in a browser."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

import skincaption as sc
from skincaption.data.manifest import read_manifest
from skincaption.data.tables import read_table
from skincaption.study.label.layout import finding_keys

MICRO = Path(__file__).parents[2] / "fixtures/format_1/run/model"
VOCABULARY = sc.Vocabulary.load()
NORMAL = (
    "The upper layer shows basket weave keratosis. The epidermis appears normal. The dermis appears normal."
)
MARKUP = "=1+1 <script>alert(1)</script> <img src=x onerror=alert(1)>"
COMMAND = "import typer; from skincaption.cli import label; typer.run(label)"


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def saved(page, manifest):
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.locator("#saved")).to_have_text("Saved")
    return read_table(manifest).reset_index(drop=True)


def stated(rows, layer):
    return [VOCABULARY.parse(caption).findings.get(layer, "") for caption in rows["caption"]]


def cell(page, layer, index):
    """The middle of a patch's cell, in a strip that has not been scrolled."""
    track, pitch = (
        page.locator(f".track[data-layer={layer}]").bounding_box(),
        page.locator(".cursor").bounding_box(),
    )
    return track["x"] + (index + 0.5) * pitch["width"], track["y"] + track["height"] / 2


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)


def test_a_real_slide_takes_under_two_actions_a_patch_and_trains(
    shared, serve, browse, micro_config, tmp_path
):
    source = shared / "data/real-skin"
    truth = pd.read_csv(source / "manifest.csv").assign(image=lambda rows: f"{source}/" + rows["image"])
    is_morphea = truth["slide"] == "morphea"
    given = pd.concat([truth[is_morphea].assign(caption=""), truth[~is_morphea].groupby("slide").head(4)])
    given.to_csv(manifest := tmp_path / "manifest.csv", index=False)
    page, truth = browse(serve(manifest)), truth[is_morphea]
    page.evaluate(
        "for (const kind of ['keydown', 'pointerdown']) addEventListener(kind, () => actions++); actions = 0"
    )

    press(page, "1")
    drag(page, cell(page, "keratin", 0), (1279, cell(page, "keratin", 0)[1]))
    expect(page.locator("#where")).to_have_text(f"Patches 1 to {len(truth)} selected")
    page.mouse.up()
    press(page, "a z Home")
    for finding in stated(truth, "keratin"):
        press(page, "q ArrowRight" if finding.startswith("thin") else "ArrowRight")

    assert list(saved(page, manifest)["caption"][: len(truth)]) == list(truth["caption"])
    assert page.evaluate("actions") < 2 * len(truth)
    page.close()
    model = sc.train(manifest, tmp_path / "run", "tiny", micro_config, ["captioner"], start_from=MICRO)
    assert "captioner" in model.stages


def test_keys_caption_repeat_reject_and_undo(manifest, serve, browse):
    page = browse(serve(manifest))
    press(page, "1 a z Enter Space w q 4 s v ArrowRight - Space Space Control+z Control+z Control+Shift+z")
    rows = saved(page, manifest)
    inflamed = VOCABULARY.format(
        {"keratin": "thin keratosis", "epidermis": "mild dysplasia", "dermis": "inflammation"}
    )
    assert list(rows["caption"][:6]) == [NORMAL, NORMAL, inflamed, "", inflamed, ""]
    assert list(rows["rejected"][:5]) == ["", "", "", "not epidermis", ""]
    assert set(rows["labelled"]) == {"without suggestions", ""}
    assert page.inner_text("#done") == "5 of 12 done"
    assert page.inner_text("#counts [data-layer=dermis]").split() == [
        "Dermis",
        "normal",
        "2",
        "inflammation",
        "2",
    ]
    assert len(read_manifest(manifest).rows) == 11


def test_a_drag_spreads_a_finding_around_rejected_patches_or_selects(manifest, serve, browse):
    page = browse(serve(manifest))
    press(page, "d ArrowRight -")
    drag(page, cell(page, "epidermis", 0), cell(page, "epidermis", 3))
    page.mouse.up()
    drag(page, cell(page, "dermis", 6), cell(page, "dermis", 3))
    page.mouse.up()
    page.get_by_label("dermis: solar damaged").click()
    rows = saved(page, manifest)
    assert [bool(one) for one in stated(rows, "epidermis")[:5]] == [True, False, True, True, False]
    assert stated(rows, "dermis")[2:8] == ["", *["solar damaged"] * 4, ""]


def test_a_suggestion_is_saved_only_when_accepted_and_can_be_hidden(described, serve, browse):
    page, before = browse(serve(described)), read_table(described)["caption"].iloc[0]
    expect(page.locator("[data-finding=epidermis]")).to_have_text("suggested: mild dysplasia")
    assert page.inner_text("#done") == "0 of 12 done"
    press(page, "Enter a u")
    expect(page.locator("#where")).to_have_text("Patch 6 of 8")
    press(page, "h Enter f")
    rows = saved(page, described)
    assert list(rows["caption"][:3]) == [
        before,
        before.replace("shows mild dysplasia", "appears normal"),
        before,
    ]
    assert list(rows["keratin"][:3]) == ["keratosis"] * 3
    assert list(rows["keratin_by"][:2]) == ["person", "model"]
    assert list(rows["labelled"][:7]) == [*["with suggestions"] * 2, *[""] * 4, "without suggestions"]
    page.reload()
    assert not page.is_checked("#suggesting") and not page.locator(".suggested").count()


def test_users_text_stays_text(manifest, serve, browse):
    pd.read_csv(manifest).assign(slide=MARKUP, caption=MARKUP).to_csv(manifest, index=False)
    page = browse(serve(manifest))
    press(page, "ArrowRight n")
    page.keyboard.type(MARKUP)
    press(page, "Enter a")
    rows = saved(page, manifest)
    assert list(rows.loc[1, ["note", "caption"]]) == [MARKUP, f"The epidermis appears normal. {MARKUP}"]
    assert f",'{MARKUP}" in manifest.read_text()
    page.reload()
    page.locator(".tissue img").nth(1).hover()
    assert page.input_value("#note") == page.input_value("#free-text") == MARKUP
    assert MARKUP in page.inner_text("#tip") and MARKUP in page.inner_text("#slide")


def test_back_and_a_reload_keep_the_place(manifest, serve, browse):
    page = browse(serve(manifest))
    press(page, "ArrowRight ArrowRight")
    expect(page.locator("#where")).to_have_text("Patch 3 of 8")
    page.select_option("#slide", index=1)
    expect(page.locator("#where")).to_have_text("Patch 1 of 4")
    page.reload()
    expect(page.locator("#where")).to_have_text("Patch 1 of 4")
    page.go_back()
    expect(page.locator("#where")).to_have_text("Patch 3 of 8")
    assert page.input_value("#slide").startswith("a ")


def test_two_tabs_merge_and_a_clash_is_put_to_the_user(manifest, serve, browse):
    first = browse(address := serve(manifest))
    second = browse(address)
    second.route("**/sync", lambda route: route.abort())
    press(first, "1 a")
    saved(first, manifest)
    press(second, "s z")
    second.unroute("**/sync")
    expect(second.locator("#alerts")).to_contain_text("is now “normal”, and yours was “mild dysplasia”")
    assert saved(second, manifest)["caption"][0] == NORMAL
    second.click("text=Use mine")
    expect(first.locator("[data-finding=epidermis]")).to_have_text("mild dysplasia")


def test_a_spreadsheet_that_saves_an_old_copy_loses_nothing(manifest, serve, browse):
    page, in_spreadsheet = browse(serve(manifest)), pd.read_csv(manifest, dtype=str)
    press(page, "1 a z")
    saved(page, manifest)
    in_spreadsheet.loc[1, "caption"] = "The dermis shows inflammation."
    in_spreadsheet.assign(stain="H&E").sort_values(["slide", "x"], ascending=[True, False]).to_csv(
        manifest, index=False
    )
    page.click("text=Put back")
    rows = saved(page, manifest).set_index("x")
    assert list(rows["caption"][["0", "100"]]) == [NORMAL, "The dermis shows inflammation."]
    assert set(rows["stain"]) == {"H&E"} and not page.inner_text("#alerts")


def test_space_repeats_the_last_caption_that_stands(manifest, serve, browse):
    page = browse(serve(manifest))
    press(page, "a ArrowRight g Control+z ArrowRight Space")
    assert stated(saved(page, manifest), "epidermis")[:3] == ["normal", "", "normal"]


def test_a_note_on_a_stretch_is_added_and_is_undone_and_redone_whole(manifest, serve, browse):
    page = browse(serve(manifest))
    press(page, "n i n k Enter Shift+ArrowRight n")
    for letter in "ab":
        press(page, letter)
        page.wait_for_function("(end) => editor.patch.label[NOTE].endsWith(end)", arg=letter)
    press(page, "Enter")
    assert list(saved(page, manifest)["note"][:3]) == ["ink; ab", "ab", ""]
    press(page, "Control+z")
    assert list(saved(page, manifest)["note"][:2]) == ["ink", ""]
    page.get_by_label("Redo").click()
    assert list(saved(page, manifest)["note"][:2]) == ["ink; ab", "ab"]


def test_modifiers_come_off_a_suggestion_and_stay_off_eroded(described, serve, browse):
    described.write_text(described.read_text().replace("keratosis", "thin keratosis"))
    page = browse(serve(described))
    expect(page.locator("[data-finding=keratin]")).to_have_text("suggested: thin keratosis")
    press(page, "q")
    expect(page.locator("[data-finding=keratin]")).to_have_text("suggested: keratosis")
    press(page, "Enter Enter ArrowLeft 0 ArrowRight =")
    rows = saved(page, described)
    assert stated(rows, "keratin")[:2] == ["keratosis", "eroded"]
    assert rows["rejected"][2] == "fold or artefact"


def test_keys_go_by_their_place_on_french_and_russian_keyboards(manifest, serve, browse):
    page = browse(serve(manifest))
    keyboard, control, shift = page.context.new_cdp_session(page), 2, 8
    for key, code, modifiers in [
        *[("-", "Digit6", 0), ("ArrowRight", "ArrowRight", 0), ("4", "Digit4", shift)],
        *[("\u0444", "KeyA", 0), ("\u044f", "KeyZ", 0), ("\u044f", "KeyZ", control)],
        *[("w", "KeyZ", 0), ("z", "KeyW", control)],
    ]:
        keyboard.send(
            "Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code, "modifiers": modifiers}
        )
    assert list(saved(page, manifest)["caption"][:2]) == [
        "The upper layer shows keratosis with parakeratosis.",
        "The upper layer shows keratosis. The epidermis appears normal.",
    ]


def test_keys_work_after_the_slide_menu_was_opened_and_left(manifest, serve, browse):
    page = browse(serve(manifest))
    page.click("#slide")
    press(page, "Escape")
    page.focus("#slide")
    press(page, "a")
    assert stated(saved(page, manifest), "epidermis")[0] == "normal"


def test_a_fourth_layer_moves_no_key():
    layers = VOCABULARY.layers
    *same, added = finding_keys([*layers, layers[2].model_copy(update={"name": "subcutis"})])
    assert same == finding_keys(layers)
    assert list(added.values()) == list(layers[2].terms) and not any(set(added) & set(one) for one in same)


def test_behind_a_proxy_the_page_says_to_use_ssh(manifest, serve, browse):
    page = browse(serve(manifest))
    as_from_a_hub = {"Origin": "http://hub.test"}
    page.route("**/sync", lambda route: route.fulfill(response=route.fetch(headers=as_from_a_hub)))
    expect(page.locator("#alerts")).to_contain_text("ssh -L")
    assert "started again" not in page.inner_text("#alerts")


@pytest.mark.usefixtures("serve")
def test_a_restart_keeps_the_place_and_disables_the_old_tab(manifest, browse):
    with sc.label(manifest, port=0, browser=False) as first:
        old = browse(first.address + "#slide=b&patch=2")
        with old.expect_response(lambda answer: "synthetic_00010" in (answer.request.post_data or "")):
            press(old, "h ArrowRight")
    with sc.label(manifest, port=urlsplit(first.address).port, browser=False) as second:
        expect(old.locator("#alerts")).to_contain_text("started again")
        press(old, "a")
        assert old.locator("main").evaluate("(main) => main.inert") and old.evaluate("editor.done") == []
        expect(browse(second.address).locator("#where")).to_have_text("Patch 3 of 4")


def test_two_tabs_that_disagree_while_the_server_is_down_are_put_to_the_user(manifest, serve, browse):
    tabs = [browse(address := serve(manifest)), browse(address)]
    (context := tabs[0].context).route("**/sync", lambda route: route.abort())
    for tab, key in zip(tabs, "as", strict=True):
        press(tab, key)
        expect(tab.locator("#saved")).to_have_text("1 change not saved")
        tab.close()
    context.unroute("**/sync")
    page = browse(address)
    expect(page.locator("#alerts")).to_contain_text("is now “normal”, and yours was “mild dysplasia”")


def test_two_raters_label_apart_and_their_disagreements_are_settled(described, serve, browse):
    ann, bo = (browse(serve(described, rater=name)) for name in ("Ann", "Bo"))
    press(ann, "a ArrowRight s ArrowRight a ArrowRight f")
    saved(ann, described)
    bo.reload()
    assert bo.inner_text("#rater") == "Rater: bo" and not bo.locator(".run").count()
    press(bo, "a ArrowRight d ArrowRight a ArrowRight g")
    saved(bo, described)
    assert (
        "moderate dysplasia" not in ann.request.get(ann.url).text().partition('"state"')[2].partition("</")[0]
    )
    expect(ann.locator("#done")).to_have_text("0 of 12 done")

    page = browse(serve(described))
    expect(page.locator("#done")).to_contain_text("2 disputed")
    press(page, ". Enter ArrowLeft")  # the model's suggestion settles nothing
    expect(page.locator("[data-dispute=epidermis] button")).to_have_text(
        ["ann: mild dysplasia", "bo: moderate dysplasia"]
    )
    page.click("text=bo: moderate dysplasia")
    press(page, ".")
    expect(page.locator("#where")).to_have_text("Patch 4 of 8")
    press(page, "d Control+z f")
    assert stated(saved(page, described), "epidermis")[:4] == [
        "normal",
        "moderate dysplasia",
        "normal",
        "severe dysplasia",
    ]
    assert (
        "disputed" not in page.inner_text("#done") and not page.get_by_label("Next disagreement").is_visible()
    )
    bo.reload()
    expect(bo.locator("[data-finding=epidermis]")).to_have_text("full-thickness dysplasia")


def test_a_finding_outside_the_vocabulary_is_shown_as_it_was_typed(manifest, serve, browse):
    pd.read_csv(manifest).assign(dermis=["scar", *[""] * 11]).to_csv(manifest, index=False)
    page = browse(serve(manifest))
    expect(page.locator("[data-finding=dermis]")).to_have_text("scar")
    press(page, "a z Control+z")
    assert saved(page, manifest)["dermis"][0] == "scar" and "scar" in page.inner_text("#counts")


def test_a_gap_is_drawn_on_the_map(manifest, serve, browse):
    drawn = {"picture": "data:,", "size": [900, 100], "gaps": [[[300, 20], [500, 60]]], "places": {}}
    (manifest.parent / "maps").mkdir()
    (manifest.parent / "maps/a.json").write_text(json.dumps(drawn))
    page = browse(serve(manifest))
    expect(page.locator("#map .gaps path")).to_have_attribute("d", "M300,20 500,60")
    assert page.is_visible("#gap-key")


@pytest.fixture
def command():
    started = []

    def start(manifest, port):
        arguments = [sys.executable, "-c", COMMAND, manifest, "--no-browser", "--port", str(port)]
        started.append(subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True))
        return started[-1], started[-1].stdout.readline().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_kill_loses_nothing_even_of_what_is_typed_after_it(manifest, command, browse):
    process, address = command(manifest, 0)
    page = browse(address)
    press(page, "h 1 a z Enter")
    saved(page, manifest)
    press(page, "Space Space")
    process.kill()
    process.wait()
    press(page, "Space")
    expect(page.locator("#saved")).to_contain_text("not saved")
    assert read_table(manifest)["caption"].iloc[0] == NORMAL
    page.close()

    page = browse(command(manifest, urlsplit(address).port)[1])
    assert list(saved(page, manifest)["caption"][:5]) == [NORMAL] * 4 + [""]
    assert not page.inner_text("#alerts")
