"""A teacher that needs no training: any frozen timm models, each under a solved head."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.images.images import Images

from ...models.base import as_floats
from ...training import infer
from ...training.devices import TrainerOptions
from .sources.loading import timm_model
from .surgery.head import class_mapping, solve_head


class FrozenTeacher(nn.Module):
    """It answers with the mean of its members' logits."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        members = [_Member(name) for name in names]
        self.members = nn.ModuleList(members)
        self.licences = {name: member.licence for name, member in zip(names, members, strict=True)}

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self.members]).mean(0)

    def learn(self, images: Images, classes: int, trainer: TrainerOptions) -> None:
        for member in self.members:
            assert isinstance(member, _Member)
            member.learn(images, classes, trainer)


class _Member(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.body = timm_model(name)
        facts = self.body.pretrained_cfg
        assert isinstance(facts, dict)
        self.licence: str | None = facts.get("license")
        self.fixed_size = facts["input_size"][1:] if facts.get("fixed_input_size") else None
        self.classifier = self.body.get_classifier()  # type: ignore[operator]
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(facts[key]).view(3, 1, 1))

    def embed(self, images: Tensor) -> Tensor:
        x = (as_floats(images) - self.mean) / self.std
        if x.is_cuda:
            x = x.contiguous()  # spares cuDNN's long planning for depthwise layers
        if self.fixed_size:
            x = F.interpolate(x, self.fixed_size, mode="bilinear", antialias=True)
        return self.body.forward_head(self.body.forward_features(x), pre_logits=True)  # type: ignore[operator]

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.embed(images))

    @torch.no_grad()
    def learn(self, images: Images, classes: int, trainer: TrainerOptions) -> None:
        features, labels = infer(self, images, trainer, self.embed)
        prior = None
        if isinstance(self.classifier, nn.Linear):
            prior = (
                class_mapping(self.classifier(features), labels, classes) @ self.classifier.weight
            )
        ridge = solve_head(features, labels, classes, prior)
        self.head = nn.Linear(features.shape[1], classes)
        self.head.load_state_dict({"weight": ridge.weight, "bias": ridge.bias})
