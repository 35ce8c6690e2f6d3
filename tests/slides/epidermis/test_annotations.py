import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw

from skincaption.core.errors import InputError
from skincaption.slides import PatchSettings
from skincaption.slides.epidermis import annotations
from skincaption.slides.epidermis.annotations import read_annotation
from skincaption.slides.patches.chart import draw_overlay
from skincaption.slides.patches.cutting import survey
from skincaption.slides.reading import pyramids

EXAMPLES = Path(__file__).parents[3] / "data_specs/examples"
POINTS = [[120.0, 410.5], [480.0, 362.0], [910.25, 355.0], [1300.0, 402.0]]
LINE = {"type": "LineString", "coordinates": POINTS}
FEATURE = {"type": "Feature", "geometry": LINE, "properties": None}


def imagescope(*regions):
    """Each region is (attributes, points)."""
    vertices = ["".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points) for _, points in regions]
    body = "".join(
        f"<Region {r[0]}><Vertices>{v}</Vertices></Region>" for r, v in zip(regions, vertices, strict=True)
    )
    return f'<Annotations><Annotation Name=""><Regions>{body}</Regions></Annotation></Annotations>'


@pytest.mark.parametrize("name", ["epidermis.geojson", "epidermis-imagescope.xml", "epidermis-asap.xml"])
def test_the_documented_examples_are_one_line(name):
    np.testing.assert_array_equal(read_annotation(EXAMPLES / name).lines, [POINTS])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        FEATURE,
        [FEATURE],
        LINE,
        FEATURE | {"geometry": {"type": "MultiLineString", "coordinates": [[[*p, 0] for p in POINTS]]}},
        [FEATURE | {"properties": {"classification": {"names": ["Skin", "epidermis"]}}}, FEATURE],
        [FEATURE, FEATURE | {"properties": {"objectType": "cell"}}, FEATURE | {"geometry": None}],
    ],
)
def test_every_form_of_geojson(content, encoding, tmp_path):
    (path := tmp_path / "case.GeoJSON").write_text(json.dumps(content), encoding)
    np.testing.assert_array_equal(read_annotation(path).lines, [POINTS])


def test_imagescope_outlines_holes_and_rulers(tmp_path):
    box, hole = (
        np.array([[0, 0], [900, 0], [900, 50], [0, 50]]),
        [[10, 10], [20, 10], [20, 20], [10, 20], [10, 10]],
    )
    text = imagescope(('Type="0"', box), ('Type="0" NegativeROA="1"', hole), ('Type="4"', POINTS[:2]))
    (path := tmp_path / "case.xml").write_text(text)
    drawing = read_annotation(path)
    assert (drawing.lines, drawing.area.area) == ([], 900 * 50 - 100)


def test_a_self_intersecting_polygon_keeps_both_loops(geojson):
    area = read_annotation(geojson(("Polygon", [[[0, 0], [20, 10], [20, 0], [0, 10], [0, 0]]]))).area
    assert area.is_valid
    assert area.area == 100


def test_labels_choose_the_shapes(geojson):
    path = geojson(("LineString", POINTS, "Subepidermal"), ("LineString", POINTS[:2], "Oberhaut"))
    with pytest.raises(InputError, match="--label; its labels are: Oberhaut, Subepidermal"):
        read_annotation(path)
    np.testing.assert_array_equal(read_annotation(path, "oberhaut").lines, [POINTS[:2]])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.geojson", "", "Expecting value"),
        ("a.geojson", '{"type": "line"}', "'line' is not a type"),
        ("a.geojson", "[]", "no line or polygon"),
        ("a.geojson", '{"type": "Feature"}', "'geometry' is missing"),
        ("a.geojson", '{"type": "LineString", "coordinates": [[0, NaN], [1, 1]]}', "not a pixel position"),
        ("a.geojson", "[" * 100_000, "nested too deeply"),
        ("a.xml", "<Annotations><Annotation>", "line 1"),
        ("a.xml", "<html/>", "<html>"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "entities"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_explained(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_annotation(tmp_path / name)


def test_a_file_past_the_limit_is_refused(geojson, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="Export only"):
        read_annotation(geojson(("LineString", POINTS)))


def test_a_scribble_is_refused_before_it_is_repaired(geojson):
    scribble = np.random.default_rng(0).uniform(0, 500, (1000, 2))
    assert read_annotation(geojson(("Polygon", [scribble[:40]]))).area.is_valid
    with pytest.raises(InputError, match="too tangled"):
        read_annotation(geojson(("Polygon", [scribble])))


def test_the_direction_of_a_line_does_not_matter(slide, line, geojson, extract):
    forwards, backwards = (extract(slide, geojson(("LineString", points))) for points in (line, line[::-1]))
    assert forwards.equals(backwards)
    assert forwards["angle"].abs().max() < 45


def test_a_keratin_point_settles_the_side(slide, line, geojson, extract):
    table = extract(slide, geojson(("LineString", line), ("Point", line[10] + [0, 40], "Keratin")))
    assert table["angle"].abs().min() > 135


def test_a_line_with_no_glass_near_brings_a_warning(tmp_path, geojson, extract, capsys):
    noise = np.random.default_rng(0).integers(0, 90, (400, 600, 1)) + np.array([160, 60, 130])
    Image.fromarray(noise.astype(np.uint8)).save(tmp_path / "inside.bmp")
    lines = [("LineString", [[0, y], [600, y]]) for y in range(194, 206)]
    extract(tmp_path / "inside.bmp", geojson(*lines), mpp=2)
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "hardly shows which side" in line]
    assert ", 194)" in warning
    assert "and 2 more" in warning


def test_too_many_lines_are_refused(slide, line, geojson, extract):
    with pytest.raises(InputError, match="1,001 separate lines"):
        extract(slide, geojson(*[("LineString", [line[10], line[10] + [30, 0]])] * 1001))


def test_an_annotation_that_misses_the_tissue(slide, line, geojson, extract, capsys):
    with pytest.raises(InputError, match="misses the tissue"):
        extract(slide, geojson(("LineString", line * 50)))
    table = extract(slide, geojson(("LineString", line), ("LineString", [[0, 5], [500, 5]])))
    assert "% of" in capsys.readouterr().err
    assert table["y"].min() > 50


def test_qupath_coordinates_start_at_the_scanned_area(
    slide, line, section, geojson, extract, tmp_path, monkeypatch
):
    expected = extract(slide, geojson(("LineString", line)))[["x", "y"]]
    monkeypatch.setattr(pyramids.Pyramid, "scanned", (60, 40, *section.size))
    assert extract(slide, geojson(("LineString", line - [60, 40])))[["x", "y"]].equals(expected)
    written = shapely.from_geojson((tmp_path / "out/case.epidermis.geojson").read_text())
    np.testing.assert_allclose(shapely.get_coordinates(written), line - [60, 40], atol=0.01)
    overridden = extract(
        slide, geojson(("LineString", line)), settings=PatchSettings(annotation_offset=(0, 0))
    )
    assert overridden[["x", "y"]].equals(expected)


@pytest.fixture
def draw_mask(section, outline, tmp_path):
    def draw(mode, background, epidermis, scale=0.5, layers=()):
        mask = Image.new(mode, [round(side * scale) for side in section.size], background)
        for shift, colour in [*layers, (0, epidermis)]:
            ImageDraw.Draw(mask).polygon(((outline + np.array([0, shift])) * scale).ravel().tolist(), colour)
        mask.save(tmp_path / "mask.png")
        return tmp_path / "mask.png"

    return draw


@pytest.mark.parametrize(
    "form",
    [
        ("1", 0, 1, 1),
        ("L", 0, 1),
        ("L", 255, 0, 0.25),
        ("I;16", 0, 1),
        ("RGBA", (0, 0, 0, 0), (255, 0, 0, 255)),
        ("RGB", 0, (73, 0, 106), 0.5, [(-20, (248, 123, 168)), (20, (236, 85, 157))]),
        ("RGB", 0, (250, 131, 122), 0.5, [(20, (181, 9, 130))]),
        ("RGB", 0, (73, 0, 106)),
        ("RGB", "white", (200, 0, 0)),
        ("RGB", "white", "salmon"),
        "polygon",
    ],
    ids=str,
)
def test_an_area_gives_the_line_along_it(form, draw_mask, slide, line, outline, geojson, extract, compare):
    source = geojson(("Polygon", [outline])) if form == "polygon" else draw_mask(*form)
    distance, error, covered = compare(extract(slide, source), line, 2)
    assert distance.max() < 20
    assert error.max() < 8
    assert covered > 0.9


def test_a_bad_mask_is_explained(draw_mask, slide, extract, tmp_path):
    with pytest.raises(InputError, match="blank"):
        extract(slide, draw_mask("L", 0, 0))
    with pytest.raises(InputError, match="several labels"):
        extract(slide, draw_mask("L", 0, 1, layers=[(30, 2)]))
    with pytest.raises(InputError, match="none of it is EPI or IEC"):
        extract(slide, draw_mask("RGB", 0, (181, 9, 130)))
    Image.new("L", (50, 300)).save(tmp_path / "tall.png")
    with pytest.raises(InputError, match="not the shape of"):
        extract(slide, tmp_path / "tall.png")


@pytest.mark.parametrize("palette", [None, [0, 0, 0, 0, 128, 0, 128, 0, 0]], ids=["grey", "palette"])
@pytest.mark.parametrize("labels", [(0, 1, 2), (0, 2, 1), (1, 0, 2)], ids=str)
def test_a_mask_of_three_labels_is_refused(labels, palette, section, slide, line, outline, extract, tmp_path):
    glass, dermis, epidermis = labels
    mask = Image.new("L", section.size, glass)
    below = [*map(tuple, line), (mask.width, line[-1, 1]), mask.size, (0, mask.height), (0, line[0, 1])]
    ImageDraw.Draw(mask).polygon(below, dermis)
    ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), epidermis)
    if palette:
        mask.putpalette(palette)
    mask.save(tmp_path / "labels.png")
    with pytest.raises(InputError, match="several labels"):
        extract(slide, tmp_path / "labels.png")


def test_a_smoothed_jpeg_mask_is_two_coloured(draw_mask, slide, line, extract, compare, tmp_path):
    mask = Image.open(draw_mask("RGB", "white", (200, 0, 0)))
    mask.resize((mask.width * 2 // 3, mask.height * 2 // 3)).save(tmp_path / "mask.jpg")
    assert compare(extract(slide, tmp_path / "mask.jpg"), line, 2)[2] > 0.9


@pytest.mark.parametrize(
    ("name", "remedy"), [("a.geojson.gz", "Unpack"), ("a.geojson.ZIP", "Unpack"), ("a.ndpa", "Convert")]
)
def test_a_packed_or_foreign_annotation_is_explained(name, remedy, slide, extract, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(json.dumps(FEATURE).encode()))
    with pytest.raises(InputError, match=f"{name}.*{remedy}"):
        extract(slide, tmp_path / name)


@pytest.mark.parametrize("shift_um", [0, 300])
def test_a_line_in_the_dermis_brings_a_warning_and_doubt(shift_um, slide, line, geojson, capsys):
    drawn = geojson(("LineString", line + np.array([0, shift_um / 2])))
    with survey(slide, drawn, None, PatchSettings(size=32)) as found:
        placements = [patch.placement for patch in found.patches() if patch.pixels is not None]
        colours = {
            colour for _, colour in draw_overlay(found, placements).crop((0, 0, 900, 450)).getcolors(10**6)
        }
    is_astray = shift_um > 0
    assert ("lie on no epidermis" in capsys.readouterr().err) == is_astray
    assert {(one.is_doubtful, one.confidence < 0.5) for one in placements} == {(is_astray, is_astray)}
    assert ((255, 0, 0) in colours) == is_astray


def test_the_queensland_masks_give_patches_with_dermis_never_on_top(shared, extract, tmp_path):
    # One tile shows only the underside of its lesion.
    masks = [path for path in sorted((shared / "data/masks").glob("*.png")) if path.stem != "IEC_28_0002"]
    assert len(masks) == 23
    for mask in masks:
        for image in extract(mask, mask, mpp=6.7, settings=PatchSettings(size=48))["image"]:
            above = np.asarray(Image.open(tmp_path / "out" / image), int)[4:14, 16:32, None]
            is_dermis = (np.abs(above - [(181, 9, 130), (145, 1, 122), (236, 85, 157)]).max(axis=-1) < 6).any(
                axis=-1
            )
            assert is_dermis.mean() < 0.1, image
