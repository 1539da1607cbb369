"""Random changes to whole batches of images, on the device."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.examples import Examples
from datamodules.images.images import Images, resize

from ..config import Recipe

SHIFT, MIRROR, TURN, ZOOM, COLOUR = slice(2), slice(2, 3), slice(3, 4), slice(4, 5), slice(5, 8)
COLUMNS = {"flip": MIRROR, "turn": TURN, "zoom": ZOOM, "colour": COLOUR}


def reach(recipe: Recipe) -> Tensor:
    """The largest move: down and right as shares of the side, and 1 to mirror. If the recipe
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


def movable(images: Images, size: int, distorted: bool) -> Images:
    """What to move for views of this size. Warping blurs, so it is done on larger images."""
    return images.resized(max(size, min(images.size, 2 * size)) if distorted else size)


def move(images: Tensor, moves: Tensor, size: int | None = None) -> Tensor:
    """Of uint8 images, whose edge is repeated. The result is channels-last."""
    if moves.shape[1] == MIRROR.stop:
        return _shifted(images, moves)
    step = max(1, (1 << 19 if images.is_cpu else 1 << 26) // images.shape[1:].numel())
    parts = []  # A few at a time, since each takes many times its size in floats.
    for x, some in zip(images.split(step), moves.split(step), strict=True):
        x = _recoloured(_warped(x.float(), some), some).clamp_(0, 255).round_()
        x = x.to(torch.uint8, memory_format=torch.channels_last).permute(0, 2, 3, 1)
        parts.append(resize(x, size or x.shape[1]))
    return torch.cat(parts).permute(0, 3, 1, 2)


def _shifted(images: Tensor, moves: Tensor) -> Tensor:
    """By whole pixels, which is several times faster than warping."""
    count, channels, size, _ = images.shape
    pixels = torch.arange(size, device=images.device)
    shifted = (pixels - (moves[:, SHIFT, None] * size).round().long()).clamp_(0, size - 1)
    rows, columns = shifted.unbind(1)
    columns = torch.where(moves[:, MIRROR] > 0, size - 1 - columns, columns)
    sources = (rows[:, :, None] * size + columns[:, None, :]).view(count, size * size, 1)
    moved = images.permute(0, 2, 3, 1).flatten(1, 2).gather(1, sources.expand(-1, -1, channels))
    return moved.view(count, size, size, channels).permute(0, 3, 1, 2)


def _warped(images: Tensor, moves: Tensor) -> Tensor:
    """Each pixel is read from a point of the complex plane, over which the image spans -1..1."""
    size = images.shape[2]
    axis = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    down, right = (axis - 2 * moves[:, SHIFT, None]).unbind(1)
    inverse = torch.polar(torch.exp(-moves[:, ZOOM]), moves[:, TURN])
    points = (inverse * right)[:, None, :] + (inverse * 1j * down)[:, :, None]
    grid = torch.view_as_real(points)
    grid[..., 0] *= 1 - 2 * moves[:, MIRROR, None]
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _recoloured(images: Tensor, moves: Tensor) -> Tensor:
    """Hues stay as they are."""
    saturation, contrast, brightness = (1 + moves[:, COLOUR, None, None]).unbind(1)
    mixing = saturation * torch.eye(3, device=images.device) + (1 - saturation) / 3
    pixels = images.flatten(2)
    offset = brightness * (1 - contrast) * pixels.mean((1, 2), keepdim=True)
    return torch.baddbmm(offset, brightness * contrast * mixing, pixels).view(images.shape)


@dataclass(frozen=True, eq=False)
class Augmented(Examples):
    """Images moved anew at every take."""

    images: Examples
    recipe: Recipe
    size: int | None = None

    @classmethod
    def at(cls, size: int, images: Images, recipe: Recipe) -> Self:
        return cls(movable(images, size, recipe.distorts), recipe, size)

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        x, y = self.images.take(indices)
        if self.recipe.shift or self.recipe.flip or self.recipe.distorts:
            x = move(x, draw_moves(len(x), self.recipe, x.device), self.size)
        return x, y

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device))
