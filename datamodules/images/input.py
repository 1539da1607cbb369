"""What a model takes in, and how an image file becomes that. It imports no torch."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from .. import DataError

MAX_LENGTH = 2048
"""Of the height and of the width."""
MAX_ASPECT = 4.0
NEARLY_SQUARE = 1.15
WHITE_16_BIT = 65535
_THINNEST = 8
"""Following a shape makes no length shorter than this, which three poolings need."""


@dataclass(frozen=True)
class Input:
    """It is saved with a model. Training, testing, prediction and every export follow it."""

    height: int
    width: int
    colours: Literal[1, 3] = 3
    fit: Literal["stretch", "crop"] = "stretch"
    """The whole frame is resized, or for models of format 1 the central square."""
    white: int = WHITE_16_BIT
    """The value that stands for white in images of 16 or 32 bits."""

    def __post_init__(self) -> None:
        if not (1 <= self.height <= MAX_LENGTH and 1 <= self.width <= MAX_LENGTH):
            raise DataError(f"The input size must be from 1 to {MAX_LENGTH} px, not {self}.")
        if not 1 <= self.white < 2**32 or (self.fit == "crop" and self.height != self.width):
            raise DataError(f"{self!r} describes no possible input.")

    def __str__(self) -> str:
        return f"{self.width} px" if self.height == self.width else f"{self.width}x{self.height} px"

    @property
    def side(self) -> int:
        """The side of the square with the same area. A `size` in a config or genome means this."""
        return round(math.sqrt(self.height * self.width))

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one image as an array: height, width, colours. Tensors have the colours first."""
        return self.height, self.width, self.colours

    @property
    def values(self) -> int:
        return self.height * self.width * self.colours

    def scaled(self, side: int) -> Self:
        """About the same shape, with about the area of a square of this side."""
        return self if side == self.side else self.shaped(side, self.width / self.height)

    def shaped(self, side: int, aspect: float) -> Self:
        """With about the area of a square of this side, and about this width over height."""
        if 1 / NEARLY_SQUARE < aspect < NEARLY_SQUARE:
            return replace(self, height=side, width=side)
        most = min(MAX_ASPECT, max(1, side / _THINNEST) ** 2)
        stretch = math.sqrt(min(max(aspect, 1 / most), most))
        # Lengths that halve evenly waste no MACs at the edges of strided layers.
        step = next(step for step in (8, 4, 2, 1) if side >= 8 * step or step == 1)
        height, width = (step * max(1, round(side * f / step)) for f in (1 / stretch, stretch))
        return replace(self, height=height, width=width)

    @property
    def rule(self) -> str:
        """How to prepare an image without this package."""
        mode, size = "RGB" if self.colours == 3 else "L", (self.width, self.height)
        image = f"ImageOps.exif_transpose(image).convert('{mode}')"
        how = {
            "stretch": f"the whole frame: {image}.resize({size}, Image.BILINEAR)",
            "crop": f"the central square: ImageOps.fit({image}, {size}, Image.BILINEAR)",
        }
        return (
            "Turn upright by EXIF, convert to sRGB on a white background, and with an antialiased "
            f"bilinear filter resize {how[self.fit]}"
        )
