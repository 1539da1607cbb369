"""Random changes to whole batches of images, on the device."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.examples import Examples
from datamodules.images.images import Images
from datamodules.images.input import Input

from ..config import Recipe

SHIFT, MIRROR, TURN, ZOOM, COLOUR = slice(2), slice(2, 3), slice(3, 4), slice(4, 5), slice(5, 8)
COLUMNS = {"flip": MIRROR, "turn": TURN, "zoom": ZOOM, "colour": COLOUR}


def reach(recipe: Recipe) -> Tensor:
    """The largest move: down and right as shares of the lengths, and 1 to mirror. If the recipe
    `distorts`, also radians, a log magnification, and saturation, contrast and brightness."""
    most = [recipe.shift, recipe.shift, float(recipe.flip)]
    if recipe.distorts:
        most += [math.radians(recipe.turn), math.log1p(recipe.zoom), *[recipe.colour] * 3]
    return torch.tensor(most)


def draw_moves(count: int, recipe: Recipe, device: torch.device | None = None) -> Tensor:
    most = reach(recipe)
    moves = 2 * torch.rand(count, len(most), device=device) - 1
    moves[:, MIRROR] = moves[:, MIRROR] > 0
    moves[:, ZOOM] = 0.6 * moves[:, ZOOM] + 0.4  # Mostly in, which hides the repeated edges.
    return moves * most.to(moves.device, non_blocking=True)


def movable(images: Images, input: Input, distorted: bool) -> Images:
    """What to move for views at this input. Warping blurs, so it is done on larger images."""
    if not distorted or images.input.side <= input.side:
        return images.resized(input)
    larger = images.input.scaled(min(images.input.side, 2 * input.side))
    return images.resized(replace(larger, colours=input.colours))


def move(images: Tensor, moves: Tensor, input: Input | None = None) -> Tensor:
    """Of uint8 images, whose edge is repeated. The result is channels-last."""
    if moves.shape[1] == MIRROR.stop:
        return _shifted(images, moves)
    step = max(1, (1 << 19 if images.is_cpu else 1 << 26) // images.shape[1:].numel())
    parts = []  # A few at a time, since each takes many times its size in floats.
    for x, some in zip(images.split(step), moves.split(step), strict=True):
        x = _recoloured(_warped(x.float(), some), some).clamp_(0, 255).round_()
        x = x.to(torch.uint8, memory_format=torch.channels_last)
        parts.append((_shrunk(x, input) if input else x).permute(0, 2, 3, 1))
    return torch.cat(parts).permute(0, 3, 1, 2)


def _shrunk(images: Tensor, input: Input) -> Tensor:
    size = input.height, input.width
    if images.shape[2:] == size:
        return images
    # Only the CPU has a uint8 kernel.
    x = images if images.is_cpu else images.float()
    x = F.interpolate(x, size, mode="bilinear", antialias=True)
    return x if images.is_cpu else x.round().byte()


def _shifted(images: Tensor, moves: Tensor) -> Tensor:
    """By whole pixels, which is several times faster than warping."""
    count, channels, height, width = images.shape

    def sources(length: int, shares: Tensor) -> Tensor:
        pixels = torch.arange(length, device=images.device)
        return (pixels - (shares[:, None] * length).round().long()).clamp_(0, length - 1)

    down, right = moves[:, SHIFT].unbind(1)
    rows, columns = sources(height, down), sources(width, right)
    columns = torch.where(moves[:, MIRROR] > 0, width - 1 - columns, columns)
    read = (rows[:, :, None] * width + columns[:, None, :]).view(count, height * width, 1)
    moved = images.permute(0, 2, 3, 1).flatten(1, 2).gather(1, read.expand(-1, -1, channels))
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)


def _warped(images: Tensor, moves: Tensor) -> Tensor:
    """Both axes count in half widths, so that a turn is a true rotation at any shape."""
    height, width = images.shape[2:]

    def axis(length: int, shares: Tensor) -> Tensor:
        centres = (2 * torch.arange(length, device=images.device) + 1) / length - 1
        return (centres - 2 * shares[:, None]) * (length / width)

    down, right = map(axis, (height, width), moves[:, SHIFT].unbind(1))
    scale = torch.exp(-moves[:, ZOOM])
    cos, sin = scale * moves[:, TURN].cos(), scale * moves[:, TURN].sin()
    mirror = 1 - 2 * moves[:, MIRROR]
    across = torch.stack([mirror * cos * right, sin * right * (width / height)], 2)
    along = torch.stack([-mirror * sin * down, cos * down * (width / height)], 2)
    grid = across[:, None] + along[:, :, None]
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _recoloured(images: Tensor, moves: Tensor) -> Tensor:
    """Hues stay as they are."""
    saturation, contrast, brightness = (1 + moves[:, COLOUR, None, None]).unbind(1)
    colours = images.shape[1]
    mixing = saturation * torch.eye(colours, device=images.device) + (1 - saturation) / colours
    pixels = images.flatten(2)
    offset = brightness * (1 - contrast) * pixels.mean((1, 2), keepdim=True)
    return torch.baddbmm(offset, brightness * contrast * mixing, pixels).view(images.shape)


@dataclass(frozen=True, eq=False)
class Augmented(Examples):
    """Images moved anew at every take."""

    images: Examples
    recipe: Recipe
    input: Input | None = None

    @classmethod
    def at(cls, input: Input, images: Images, recipe: Recipe) -> Self:
        return cls(movable(images, input, recipe.distorts), recipe, input)

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        x, y = self.images.take(indices)
        if self.recipe.shift or self.recipe.flip or self.recipe.distorts:
            x = move(x, draw_moves(len(x), self.recipe, x.device), self.input)
        return x, y

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device))
