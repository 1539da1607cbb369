"""Augmentation, a teacher's views, and successive halving."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_image
from torch import nn

from cenas_pl.config import Recipe
from cenas_pl.pipeline.finetune import _rounds
from cenas_pl.training import cross_entropy
from cenas_pl.training.augment import Augmented, move
from cenas_pl.training.balance import Rebalancing, WithMargins
from cenas_pl.training.distill import UNLABELLED, draw_views, soft_labels
from cenas_pl.training.mixtures import Mixture, Mixup
from datamodules.examples import Tensors
from datamodules.images.images import Images
from datamodules.images.input import Input

LABELS = np.array([0, 1, 2, 0, UNLABELLED, UNLABELLED])
GREYS = np.array([0, 40, 80, 120, 160, 200], dtype=np.uint8)


@pytest.mark.parametrize(("down", "right", "flip"), [(0, 0, 0), (2, -1, 0), (-3, 2, 1)])
def test_moving_equals_padding_by_the_edge_and_cropping(down, right, flip):
    images = torch.randint(255, (2, 3, 10, 10), dtype=torch.uint8)
    padded = np.pad(
        images.numpy()[..., ::-1] if flip else images, [(0, 0)] * 2 + [(3, 3)] * 2, "edge"
    )
    moved = move(images, torch.tensor([[down / 10, right / 10, 0, flip]] * 2))
    np.testing.assert_array_equal(moved, padded[..., 3 - down : 13 - down, 3 - right : 13 - right])


@pytest.mark.parametrize(
    ("quarters", "down", "flip"), [(0, 2, 0), (0, -1, 1), (1, 0, 0), (-1, 0, 0)]
)
def test_warping_equals_shifting_mirroring_and_quarter_turns(quarters, down, flip):
    images = torch.randint(255, (2, 3, 10, 10), dtype=torch.uint8)
    plain = [down / 10, 0.1 * (not quarters), quarters == 0, flip]
    expected = np.rot90(move(images, torch.tensor([plain] * 2)), quarters, (2, 3))
    warped = move(images, torch.tensor([[*plain, quarters * np.pi / 2, 0, 0, 0, 0]] * 2))
    np.testing.assert_array_equal(warped, expected)


def test_a_turn_is_a_true_rotation_of_a_wide_grey_image():
    images = torch.randint(255, (2, 1, 10, 20), dtype=torch.uint8)
    turned = move(images, torch.tensor([[0, 0, 0, 0, np.pi / 2, 0, 0, 0, 0]] * 2))
    np.testing.assert_array_equal(turned[..., 5:15], np.rot90(images[..., 5:15], 1, (2, 3)))
    plain = [0.2, -0.15, 0, 1]
    warped = move(images, torch.tensor([[*plain, 0, 0, 0, 0, 0]] * 2))
    np.testing.assert_array_equal(warped, move(images, torch.tensor([plain] * 2)))
    np.testing.assert_array_equal(warped[..., 2:, :17], images.flip(3)[..., :8, 3:])


def test_zooming_equals_resizing_and_cropping():
    images = torch.randint(255, (2, 3, 8, 8), dtype=torch.uint8)
    doubled = nn.functional.interpolate(images.float(), 16, mode="bilinear")
    zoomed = move(images, torch.tensor([[0, 0, 0, 0, 0, np.log(2), 0, 0, 0]] * 2).float())
    np.testing.assert_allclose(zoomed, doubled[..., 4:12, 4:12], atol=0.51)


def test_recolouring_scales_saturation_then_contrast_then_brightness():
    images = torch.randint(60, 160, (1, 3, 6, 6), dtype=torch.uint8)
    x = images.numpy().astype(float)
    x = x.mean(1, keepdims=True) + 0.5 * (x - x.mean(1, keepdims=True))
    x = 0.9 * (x.mean() + 1.2 * (x - x.mean()))
    np.testing.assert_allclose(
        move(images, torch.tensor([[0, 0, 0, 0, 0, 0, -0.5, 0.2, -0.1]])), x, atol=0.51
    )


def test_a_vertical_flip_turns_the_rows_round():
    images = torch.randint(255, (2, 3, 6, 10), dtype=torch.uint8)
    assert torch.equal(move(images, torch.tensor([[0.0, 0, 1, 0]] * 2)), images.flip(2))


@pytest.mark.parametrize("recipe", [Recipe(turn=20, shift=0.05), Recipe(colour=1e-3, shift=0.05)])
def test_augmented_views_are_as_sharp_as_the_pixels_of_prediction(recipe):
    photo = load_sample_image("china.jpg")[150:406, 100:356]
    images, input = Images.from_arrays(np.stack([photo] * 64), [0] * 64), Input(64, 64)

    def detail(x):
        return float(x[..., 12:-12, 12:-12].float().diff(2).square().mean().sqrt())

    torch.manual_seed(0)
    views = Augmented.at(input, images, replace(recipe, flip=False)).take(torch.arange(64))[0]
    assert detail(views) == pytest.approx(
        detail(images.resized(input).take(torch.arange(1))[0]), 0.15
    )


def test_rebalancing_makes_classes_equally_likely_and_leaves_a_balanced_set_alone():
    labels = torch.tensor([0] * 190 + [1] * 10 + [2] * 40)
    torch.manual_seed(0)
    drawn = Rebalancing.of(labels)(torch.arange(240).repeat(200))
    np.testing.assert_allclose(labels[drawn].bincount() / len(drawn), 1 / 3, atol=0.01)
    assert len(drawn.unique()) == 240
    assert Rebalancing.of(torch.arange(30) % 3) is None


def test_a_rare_class_is_learned_with_a_margin_and_a_balanced_set_without():
    labels, logits = torch.tensor([0] * 256 + [1] * 16), torch.zeros(2, requires_grad=True)
    loss = WithMargins.around(cross_entropy, labels, 2)
    for _ in range(200):  # Two images that look the same, one of each class.
        error = loss(logits.expand(2, 2), torch.arange(2), Recipe())
        logits.data -= torch.autograd.grad(error, logits)[0]
    assert float(logits.detach().diff()) == pytest.approx(4 * (1 / 2 - 1 / 4), abs=0.01)
    assert WithMargins.around(cross_entropy, torch.arange(30) % 3, 3) is cross_entropy


def views_of(count, mix=0.5, classes=3):
    torch.manual_seed(0)
    images = Images.from_arrays(np.tile(GREYS[:, None, None], (1, 8, 8)), LABELS)
    return draw_views(images, torch.arange(count) % 6, classes, Recipe(), mix)


def taught(views, probabilities, weight):
    logits = probabilities.log().expand(len(views), -1)
    return views.labelled([soft_labels(views.probabilities(), logits, weight)])


def test_a_view_blends_pixels_and_labels_alike():
    views = views_of(200)
    x, y = views.resized(Input(4, 4)).take(torch.arange(200))
    shares = np.stack([1 - views.blend, views.blend], 1)
    np.testing.assert_allclose(x[:, 0, 0, 0], (GREYS[views.pairs] * shares).sum(1), atol=0.51)
    one_hot = np.eye(4)[LABELS][:, :3]
    np.testing.assert_allclose(y, (one_hot[views.pairs] * shares[..., None]).sum(1), atol=1e-3)


def test_the_teacher_has_its_weight_and_all_the_say_on_unlabelled_images():
    views = taught(views_of(6, mix=0), torch.tensor([0.5, 0.25, 0.25]), 0.6)
    expected = [[0.7, 0.15, 0.15], [0.3, 0.15, 0.55], [0.5, 0.25, 0.25]]
    np.testing.assert_allclose(views.take(torch.tensor([0, 2, 5]))[1], expected, atol=1e-3)


def test_with_many_classes_the_unlikely_ones_share_what_is_left():
    soft = torch.cat([torch.full((984,), 0.2 / 984), torch.arange(1, 17) * 0.8 / 136])
    views = taught(views_of(12, classes=1000), soft, 1)
    np.testing.assert_allclose(views.take(torch.arange(12))[1], soft.expand(12, -1), atol=1e-6)
    assert views.shares.shape == (12, 16)


def test_views_that_are_drawn_once_are_the_same_views():
    images = Images.from_arrays(
        np.random.default_rng(0).integers(255, size=(6, 8, 8, 3), dtype=np.uint8), LABELS
    )
    recipe = Recipe(turn=20, zoom=0.2, colour=0.2)
    views = draw_views(images, torch.arange(5000) % 6, 3, recipe, 0.5).resized(Input(8, 8))
    some = torch.arange(0, 5000, 37)
    torch.testing.assert_close(views.drawn().take(some), views.take(some))


def test_every_batch_of_a_mixture_has_its_shares_with_pixels_and_targets_in_step():
    def constant(value, width):
        return Tensors(torch.full((50, 3, 2, 2), value).byte(), torch.full((50, width), value / 1))

    x, y = Mixture([constant(1, 2), constant(2, 3)], [0.25, 0.75]).take(torch.arange(320) % 50)
    assert torch.equal(x[:, 0, 0, 0].float(), y[:, 0]) and torch.equal(y[:, 2] == 0, y[:, 0] == 1)
    assert ((y[:, 0] == 1).view(10, 32).sum(1) - 8).abs().max() <= 2


def test_mixup_blends_pixels_and_labels_alike():
    images = Images.from_arrays(np.tile(GREYS[:4, None, None], (1, 2, 2)), range(4))
    x, y = Mixup(images, 4, 0, 0.7).take(torch.arange(40) % 4)
    np.testing.assert_allclose(x[:, 0, 0, 0], y.numpy() @ GREYS[:4], atol=0.51)
    assert 0 < (y.amax(1) < 1).sum() < 40


def test_halving_doubles_the_training_as_it_halves_the_field():
    assert _rounds(5, keep=1, share=0.1) == [(5, 0.1, 3), (3, 0.2, 2), (2, 0.4, 1)]
    assert _rounds(10, keep=5, share=0) == [(10, 1.0, 5)]
    assert _rounds(1, keep=1, share=0.1) == []
