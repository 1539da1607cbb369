"""Augmentation, a teacher's views, and successive halving."""

import numpy as np
import pytest
import torch
from torch import nn

from cenas_pl.config import Recipe
from cenas_pl.pipeline.finetune import _rounds
from cenas_pl.systems.cenas.settings import DistillSettings
from cenas_pl.training.augment import move
from cenas_pl.training.distill import UNLABELLED, draw_views, teach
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
    moved = move(images, torch.tensor([[down / 10, right / 10, flip]] * 2))
    np.testing.assert_array_equal(moved, padded[..., 3 - down : 13 - down, 3 - right : 13 - right])


@pytest.mark.parametrize(
    ("quarters", "down", "flip"), [(0, 2, 0), (0, -1, 1), (1, 0, 0), (-1, 0, 0)]
)
def test_warping_equals_shifting_mirroring_and_quarter_turns(quarters, down, flip):
    images = torch.randint(255, (2, 3, 10, 10), dtype=torch.uint8)
    plain = [down / 10, 0.1 * (not quarters), flip]
    expected = np.rot90(move(images, torch.tensor([plain] * 2)), quarters, (2, 3))
    warped = move(images, torch.tensor([[*plain, quarters * np.pi / 2, 0, 0, 0, 0]] * 2))
    np.testing.assert_array_equal(warped, expected)


def test_a_turn_is_a_true_rotation_of_a_wide_grey_image():
    images = torch.randint(255, (2, 1, 10, 20), dtype=torch.uint8)
    turned = move(images, torch.tensor([[0, 0, 0, np.pi / 2, 0, 0, 0, 0]] * 2))
    np.testing.assert_array_equal(turned[..., 5:15], np.rot90(images[..., 5:15], 1, (2, 3)))
    plain = [0.2, -0.15, 1]
    warped = move(images, torch.tensor([[*plain, 0, 0, 0, 0, 0]] * 2))
    np.testing.assert_array_equal(warped, move(images, torch.tensor([plain] * 2)))
    np.testing.assert_array_equal(warped[..., 2:, :17], images.flip(3)[..., :8, 3:])


def test_zooming_equals_resizing_and_cropping():
    images = torch.randint(255, (2, 3, 8, 8), dtype=torch.uint8)
    doubled = nn.functional.interpolate(images.float(), 16, mode="bilinear")
    zoomed = move(images, torch.tensor([[0, 0, 0, 0, np.log(2), 0, 0, 0]] * 2).float())
    np.testing.assert_allclose(zoomed, doubled[..., 4:12, 4:12], atol=0.51)


def test_recolouring_scales_saturation_then_contrast_then_brightness():
    images = torch.randint(60, 160, (1, 3, 6, 6), dtype=torch.uint8)
    x = images.numpy().astype(float)
    x = x.mean(1, keepdims=True) + 0.5 * (x - x.mean(1, keepdims=True))
    x = 0.9 * (x.mean() + 1.2 * (x - x.mean()))
    np.testing.assert_allclose(
        move(images, torch.tensor([[0, 0, 0, 0, 0, -0.5, 0.2, -0.1]])), x, atol=0.51
    )


def views_of(settings, classes=3):
    torch.manual_seed(0)
    images = Images.from_arrays(np.tile(GREYS[:, None, None], (1, 8, 8)), LABELS)
    return draw_views(images, classes, settings, Recipe())


def test_a_view_blends_pixels_and_labels_alike():
    views = views_of(DistillSettings(views=200, replay=0.25))
    x, y = views.resized(Input(4, 4)).take(torch.arange(200))
    shares = np.stack([1 - views.blend, views.blend], 1)
    np.testing.assert_allclose(x[:, 0, 0, 0], (GREYS[views.pairs] * shares).sum(1), atol=0.51)
    one_hot = np.eye(4)[LABELS][:, :3]
    np.testing.assert_allclose(y, (one_hot[views.pairs] * shares[..., None]).sum(1), atol=1e-3)
    assert (views.pairs[:, 0] >= 4).sum() == 50


def test_the_teacher_has_its_weight_and_all_the_say_on_unlabelled_images():
    class Teacher(nn.Module):
        def forward(self, x):
            return torch.tensor([0.5, 0.25, 0.25]).log().expand(len(x), 3)

    settings = DistillSettings(views=40, mix=0, replay=0.5, weight=0.6)
    views = teach(views_of(settings), Teacher(), settings, {"accelerator": "cpu"})
    expected = {0: [0.7, 0.15, 0.15], 2: [0.3, 0.15, 0.55], 5: [0.5, 0.25, 0.25]}
    for image, row in expected.items():
        _, targets = views.take((views.pairs[:, 0] == image).nonzero()[0])
        np.testing.assert_allclose(targets[0], row, atol=1e-3)


def test_with_many_classes_the_unlikely_ones_share_what_is_left():
    soft = torch.cat([torch.full((984,), 0.2 / 984), torch.arange(1, 17) * 0.8 / 136])

    class Teacher(nn.Module):
        def forward(self, x):
            return soft.log().expand(len(x), 1000)

    settings = DistillSettings(views=12, weight=1)
    views = teach(views_of(settings, 1000), Teacher(), settings, {"accelerator": "cpu"})
    np.testing.assert_allclose(views.take(torch.arange(12))[1], soft.expand(12, -1), atol=1e-6)
    assert views.shares.shape == (12, 16)


def test_views_that_are_drawn_once_are_the_same_views():
    images = Images.from_arrays(
        np.random.default_rng(0).integers(255, size=(6, 8, 8, 3), dtype=np.uint8), LABELS
    )
    views = draw_views(
        images, 3, DistillSettings(views=5000), Recipe(turn=20, zoom=0.2, colour=0.2)
    )
    some = torch.arange(0, 5000, 37)
    torch.testing.assert_close(views.drawn().take(some), views.take(some))


def test_distorted_views_are_drawn_from_larger_images():
    stripes = np.tile(np.repeat(np.array([0, 255], np.uint8), 4), (6, 32, 4))
    recipe, images = Recipe(turn=5, shift=0.1), Images.from_arrays(stripes, LABELS)
    views = draw_views(images, 3, DistillSettings(views=50, mix=0), recipe)
    sharp = views.resized(Input(16, 16)).take(torch.arange(50))[0].float()
    blurred = move(
        images.resized(Input(16, 16)).take(views.pairs[:, 0])[0], views.moves[:, 0]
    ).float()
    assert sharp.shape == blurred.shape and sharp.std() > 1.05 * blurred.std()


def test_hidden_images_show_in_no_view():
    views = views_of(DistillSettings(views=200, mix=1)).without(torch.arange(6) == 2)
    assert set(views.pairs.flatten().tolist()) == {0, 1, 3}


def test_halving_doubles_the_training_as_it_halves_the_field():
    assert _rounds(5, keep=1, share=0.1) == [(5, 0.1, 3), (3, 0.2, 2), (2, 0.4, 1)]
    assert _rounds(10, keep=5, share=0) == [(10, 1.0, 5)]
    assert _rounds(1, keep=1, share=0.1) == []
