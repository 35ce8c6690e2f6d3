"""How patches are cut."""

from typing import Annotated, Literal

from pydantic import Field

from skincaption.settings.schema import Section


class PatchSettings(Section):
    """How patches are cut. The defaults are the paper's: 1,024 pixels of 0.314 µm, shown at 256.

    Args:
        field_um: A patch's width on the slide, in microns.
        step: The distance between patches, as a share of that width.
        size: A patch's width in pixels, so that it has shape (size, size, 3).
        headroom: The share of its height above the anchor.
        anchor: "surface", the top of the living epidermis, or "line".
        upright: Turn each patch level, keratin on top.
        min_focus: Drop patches that are less sharp than this.
        label: An annotation's class for the epidermis.
        annotation_offset: Pixels (x, y) to add to an annotation.

    Example:
        >>> from skincaption.slides import PatchSettings
        >>> side_by_side = PatchSettings(field_um=200, step=1, size=64)
        >>> set(sc.extract_patches("case.svs", out="small", settings=side_by_side)["field_um"])
        {200.0}
    """

    field_um: Annotated[float, Field(ge=50, le=2000)] = 321.5
    """The width and height of a patch on the slide."""
    step: Annotated[float, Field(ge=0.02, le=100)] = 1 / 3
    """The distance between patches along the epidermis, as a share of the field."""
    size: Annotated[int, Field(ge=16, le=2048)] = 256
    """The width and height of a patch in pixels."""
    headroom: Annotated[float, Field(ge=0, le=0.9)] = 1 / 3
    """The share of the patch's height that lies above the anchor."""
    anchor: Literal["surface", "line"] = "surface"
    """What is placed at that height: the top of the living epidermis, or the line itself."""
    upright: bool = True
    """Turn each patch so that the epidermis is level with the keratin on top."""
    min_focus: Annotated[float, Field(ge=0, le=1)] = 0.25
    """Patches with a lower focus score are dropped. 0 keeps all."""
    label: str | None = None
    """The class, layer or group that marks the epidermis in an annotation, if its name does not say so."""
    annotation_offset: tuple[float, float] | None = None
    """Pixels (x, y) to add to an annotation. By default GeoJSON gets the slide's bounds, as QuPath needs."""
