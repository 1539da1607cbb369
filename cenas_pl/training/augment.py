"""Random changes to whole batches of images, on the device."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.examples import Examples
from datamodules.images.images import Images
from datamodules.images.input import MAX_LENGTH, Input

from ..config import Recipe
from .balance import Rebalancing

SHIFT, FLIP, TURN, ZOOM, COLOUR = slice(2), slice(2, 4), 4, 5, slice(6, 9)
"""The columns of a move. Shifts and flips have the vertical one first."""
MEAN_ZOOM = 0.4
"""As a share of the largest. Views mostly zoom in, which hides the repeated edges."""
EXACT_EVERY = 4
"""One view in so many is never warped, so that training also sees the pixels of prediction."""


def draw_moves(count: int, recipe: Recipe, device: torch.device | None = None) -> Tensor:
    """A row for each image: shifts as shares of the lengths, and 1 for each flip. If the recipe
    `distorts`, also radians, a log magnification, and saturation, contrast and brightness."""
    most = [recipe.shift, recipe.shift, float(recipe.flip_vertical), float(recipe.flip)]
    if recipe.distorts:
        most += [math.radians(recipe.turn), math.log1p(recipe.zoom), *[recipe.colour] * 3]
    moves = 2 * torch.rand(count, len(most), device=device) - 1
    moves[:, FLIP] = moves[:, FLIP] > 0
    if recipe.distorts:
        moves[:, ZOOM] = (1 - MEAN_ZOOM) * moves[:, ZOOM] + MEAN_ZOOM
    return moves * torch.tensor(most).to(moves.device, non_blocking=True)


def oversampled(input: Input, recipe: Recipe) -> Input:
    """The size from which to warp, so that views are on average as sharp as plain resizing.

    Resizing and sampling each blur by a triangle filter. At root two times the size, their
    variances add up to that of one resizing.
    """
    if not recipe.distorts:
        return input
    factor = round(4 * math.sqrt(2) * (1 + recipe.zoom) ** MEAN_ZOOM) / 4
    factor = min(factor, MAX_LENGTH / max(input.height, input.width))
    return replace(input, height=int(factor * input.height), width=int(factor * input.width))


def move(images: Tensor, moves: Tensor, input: Input | None = None) -> Tensor:
    """Move uint8 images, repeating their edges. A warp ends at the size of `input`."""
    if moves.shape[1] == FLIP.stop:
        return _shifted(images, moves)
    height, width = (input.height, input.width) if input else images.shape[2:]
    moved = images.new_empty(len(images), height, width, images.shape[1]).permute(0, 3, 1, 2)
    # A few at a time, since each takes many times its size in floats.
    step = max(1, (1 << 18 if images.is_cpu else 1 << 26) // images.shape[1:].numel())
    for x, some, out in zip(*(each.split(step) for each in (images, moves, moved)), strict=True):
        x = _recoloured(_warped(x.float(), some, height, width), some)
        out.copy_(x.clamp_(0, 255).round_())
    return moved


def _shifted(images: Tensor, moves: Tensor) -> Tensor:
    """Shift by whole pixels and flip, which changes no pixel and is several times faster."""
    count, channels, height, width = images.shape

    def sources(axis: int, length: int) -> Tensor:
        pixels = torch.arange(length, device=images.device)
        read = (pixels - (moves[:, axis, None] * length).round().long()).clamp_(0, length - 1)
        return torch.where(moves[:, FLIP.start + axis, None] > 0, length - 1 - read, read)

    read = sources(0, height)[:, :, None] * width + sources(1, width)[:, None, :]
    read = read.view(count, height * width, 1).expand(-1, -1, channels)
    moved = images.permute(0, 2, 3, 1).flatten(1, 2).gather(1, read)
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)


def _warped(images: Tensor, moves: Tensor, height: int, width: int) -> Tensor:
    """An affine warp to this size. A turn is a true rotation at any shape."""

    def centres(axis: int, length: int) -> Tensor:
        pixels = (2 * torch.arange(length, device=images.device) + 1) / length - 1
        return pixels - 2 * moves[:, axis, None]

    down, right, aspect = centres(0, height), centres(1, width), width / height
    scale = torch.exp(-moves[:, ZOOM, None])
    cos, sin = scale * moves[:, TURN, None].cos(), scale * moves[:, TURN, None].sin()
    signs = 1 - 2 * moves[:, FLIP, None].flip(1)
    across = signs * torch.stack([cos * right, sin * right * aspect], 1)
    along = signs * torch.stack([-sin * down / aspect, cos * down], 1)
    grid = (across[:, :, None] + along[..., None]).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _recoloured(images: Tensor, moves: Tensor) -> Tensor:
    """Change saturation, contrast and brightness. Hues stay as they are."""
    saturation, contrast, brightness = (1 + moves[:, COLOUR, None, None]).unbind(1)
    colours = images.shape[1]
    mixing = saturation * torch.eye(colours, device=images.device) + (1 - saturation) / colours
    pixels = images.flatten(2)
    offset = brightness * (1 - contrast) * pixels.mean((1, 2), keepdim=True)
    return torch.baddbmm(offset, brightness * contrast * mixing, pixels).view(images.shape)


@dataclass(frozen=True, eq=False)
class Augmented(Examples):
    """Images that are moved anew at every take."""

    images: Examples
    recipe: Recipe
    larger: Examples | None = None
    """The same images `oversampled`, to warp from."""
    rebalancing: Rebalancing | None = None

    @classmethod
    def at(cls, input: Input, images: Images, recipe: Recipe) -> Self:
        """For training a network of this input, with classes balanced if the recipe says so."""
        larger = images.resized(oversampled(input, recipe)) if recipe.distorts else None
        rebalancing = Rebalancing.of(images.labels) if recipe.balance else None
        return cls(images.resized(input), recipe, larger, rebalancing)

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        recipe = self.recipe
        if self.rebalancing:
            indices = self.rebalancing(indices)
        x, y = self.images.take(indices)
        if not (recipe.shift or recipe.flip or recipe.flip_vertical or recipe.distorts):
            return x, y
        moves = draw_moves(len(x), recipe, x.device)
        if not recipe.distorts:
            return _shifted(x, moves), y
        places = torch.arange(len(x))
        exact, warped = places[::EXACT_EVERY], places[places % EXACT_EVERY > 0]
        larger = (self.larger or self.images).take(indices[warped])[0]
        x[warped] = move(larger, moves[warped], Input(x.shape[2], x.shape[3]))
        x[exact] = _shifted(x[exact], moves[exact])
        return x, y

    def to(self, device: torch.device) -> Self:
        larger = self.larger and self.larger.to(device)
        return replace(self, images=self.images.to(device), larger=larger)
