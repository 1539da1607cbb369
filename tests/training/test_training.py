"""The training loop, against plain PyTorch."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn

from cenas_pl.config import Recipe
from cenas_pl.training import Job, fit, optimization
from cenas_pl.training.checkpoints import checkpoint
from cenas_pl.training.devices import one_device
from cenas_pl.training.muon import MOMENTUM, UPDATE_RMS, Muon, orthogonalised
from datamodules.examples import Tensors

CPU = {"accelerator": "cpu"}


def make_job(**recipe):
    torch.manual_seed(0)
    layers = [nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(), nn.Linear(16, 3)]
    examples = Tensors(torch.randn(21, 4, 4, 4), torch.randint(3, [21]))
    layers[0].bias = None  # Before a norm, its gradient is only rounding error.
    recipe = Recipe(**{"epochs": 8, "batch_size": 4, "bf16": False} | recipe)
    return Job(nn.Sequential(*layers), examples, recipe)


def test_it_takes_the_steps_of_a_plain_loop():
    job = make_job(schedule="constant", weight_decay=0)
    job.network[3].p = 0
    plain = deepcopy(job.network)
    optimizer = torch.optim.AdamW(plain.parameters(), 4e-3, (0.9, 0.99), weight_decay=0)
    for block in job.blocks():
        for x, y in zip(*block, strict=True):
            optimizer.zero_grad()
            F.cross_entropy(plain(x), y, label_smoothing=0.1).backward()
            optimizer.step()
    assert fit(job, CPU).step == 42
    torch.testing.assert_close(job.network.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)
    assert not job.network.training


def test_each_epoch_shows_every_example_once_and_ranks_share_each_batch():
    numbers = torch.arange(21)
    job = replace(make_job(batch_size=7), examples=Tensors(numbers, numbers))

    def batches(*rank):
        return torch.cat([x for x, _ in job.blocks(0, *rank)])

    assert torch.equal(batches().view(8, 21).sort().values, numbers.expand(8, 21))
    shards = torch.cat([batches(rank, 3) for rank in range(3)], 1)
    assert torch.equal(shards.sort().values, batches().sort().values)


@pytest.mark.parametrize("shape", [(8, 36), (40, 12)])
def test_muon_keeps_singular_vectors_and_evens_out_their_values(shape):
    matrix = torch.randn(shape, generator=torch.manual_seed(0)) * torch.logspace(0, 1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < values.diag().min() <= values.diag().max() < 1.25


def test_muon_moves_a_convolution_as_pytorchs_moves_its_matrix_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    kernels, bias, matrix, twin = (torch.zeros(size) for size in [(6, 4, 3, 3), 6, (6, 36), 6])
    ours = Muon(torch.optim.AdamW([kernels, bias], 0.1, weight_decay=0))
    rate = 0.1 * UPDATE_RMS / 0.2
    theirs = torch.optim.Muon([matrix], rate, 0, MOMENTUM, adjust_lr_fn="match_rms_adamw")
    adamw = torch.optim.AdamW([twin], 0.1, weight_decay=0)
    for _ in range(3):
        kernels.grad, bias.grad = torch.randn_like(kernels), torch.randn_like(bias)
        matrix.grad, twin.grad = kernels.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in (ours, theirs, adamw):
            optimizer.step()
    assert (kernels.flatten(1) - matrix).norm() < 0.05 * matrix.norm()
    torch.testing.assert_close(bias, twin)


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "rmsprop"])
def test_any_checkpoint_leads_to_the_same_bits(optimizer, tmp_path, monkeypatch):
    kept, path = [], tmp_path / "checkpoint"
    monkeypatch.setattr(optimization, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(
        optimization, "checkpoint", lambda *a: kept.append(checkpoint(*a)) or kept[-1]
    )
    fit(replace(make_job(optimizer=optimizer), checkpoint=path), CPU)
    whole = path.read_bytes()
    for content in kept[::9]:
        assert content != whole
        path.write_bytes(content)
        fit(replace(make_job(optimizer=optimizer), checkpoint=path), CPU)
        assert path.read_bytes() == whole


@pytest.mark.parametrize("keeps_a_checkpoint", [False, True])
def test_spans_in_turn_are_the_whole_job(keeps_a_checkpoint, tmp_path):
    whole, parts, state = make_job(), make_job(), {}
    fit(whole, CPU)
    for number, span in enumerate([(0, 1 / 3), (1 / 3, 1 / 3), (1 / 3, 2 / 3), (2 / 3, 1)]):
        path = tmp_path / str(number) if keeps_a_checkpoint else None
        part = replace(parts, span=span, optimizer_state=state, checkpoint=path)
        for _ in range(1 + keeps_a_checkpoint):
            ended = fit(part, CPU)
        assert ended.step == round(42 * span[1])
        state = ended.optimizer
    torch.testing.assert_close(
        parts.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0
    )


def test_a_span_with_no_time_takes_its_least_steps():
    job = replace(make_job(epochs=400), span=(0.5, 0.75), seconds=0, least_steps=30)
    assert fit(job, CPU).step == 1050 + 30


@pytest.mark.parametrize("optimizer", ["adamw", "rmsprop"])
def test_scaled_gradients_are_clipped_at_their_true_size(optimizer):
    plain, scaled = (make_job(optimizer=optimizer, max_gradient_norm=0.01) for _ in range(2))
    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    precision.autocast_context_manager = nullcontext
    fit(plain, CPU)
    fit(scaled, CPU | {"precision": None, "plugins": [precision, LightningEnvironment()]})
    torch.testing.assert_close(
        scaled.network.state_dict(), plain.network.state_dict(), atol=1e-4, rtol=0
    )


def test_frozen_layers_keep_their_weights_and_statistics():
    job = make_job()
    job.network[:2].requires_grad_(False)
    before = deepcopy(job.network)
    fit(job, CPU)
    torch.testing.assert_close(job.network[:2].state_dict(), before[:2].state_dict())
    assert not torch.equal(job.network[4].weight, before[4].weight)


def test_a_job_with_no_time_takes_its_least_steps():
    job = replace(make_job(epochs=1e6), seconds=0, least_steps=30)
    assert fit(job, CPU).step == 30


@pytest.mark.parametrize("devices, first", [(4, 1), ("auto", 1), ([2, 3], [2]), ("2,3", [2])])
def test_work_for_one_device_goes_to_the_first_that_was_named(devices, first):
    options = {"devices": devices, "strategy": "ddp", "sync_batchnorm": True}
    assert one_device(options) == {"devices": first}
