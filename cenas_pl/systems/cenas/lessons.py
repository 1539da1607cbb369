"""What a network learns from: labelled images, and whatever a teacher has labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch

from datamodules.examples import Examples, Tensors
from datamodules.images.images import Images
from datamodules.images.input import Input

from ...config import Recipe
from ...models.graph import GraphNetwork
from ...training import Job, infer
from ...training.augment import Augmented, oversampled
from ...training.balance import WithMargins
from ...training.devices import TrainerOptions
from ...training.distill import DistillationLoss, Student, Views
from ...training.mixtures import Mixture, Mixup
from .settings import CenasFinetune
from .surgery.express import regress

MOST_REPEATS = 24
"""Beside fresh images, a job sees a teacher's view no more often than this."""
KEPT_VIEWS = 10_000
"""Up to this many views stay drawn between jobs."""
PROJECTION_VIEWS = 384


@dataclass(frozen=True, eq=False)
class Lessons:
    labelled: Images
    classes: int
    views: Views | None = None
    unlabelled: Views | None = None
    """The images as they are, under the teacher's labels. They are augmented anew at each take."""
    _drawn: dict[Input, Examples] = field(default_factory=dict, init=False)

    def job(
        self, network: GraphNetwork, recipe: CenasFinetune, seed: int, trainer: TrainerOptions
    ) -> Job:
        job = self._job(network, recipe, seed, trainer)
        if not recipe.balance:
            return job
        return replace(job, loss=WithMargins.around(job.loss, self.labelled.labels, self.classes))

    def _job(
        self, network: GraphNetwork, recipe: CenasFinetune, seed: int, trainer: TrainerOptions
    ) -> Job:
        network.requires_grad_(True).freeze(recipe.frozen)
        fresh: Examples = Augmented.at(network.input, self.labelled, recipe)
        job = Job(network, fresh, recipe, seed, epoch=len(self.labelled))
        if recipe.mix or (self.views and recipe.taught):
            fresh = Mixup(fresh, self.classes, recipe.label_smoothing, recipe.mix)
        if not (self.views and recipe.taught and job.steps):
            return replace(job, examples=fresh)

        views = self._views_at(network.input)
        flipped = self._flipped(views, recipe)
        parts = {flipped: recipe.taught}
        if self.unlabelled:
            half = recipe.taught / 2
            parts = {flipped: half, self._unlabelled(network.input, recipe): half}
        if recipe.taught < 1:
            most = MOST_REPEATS * len(views) / (job.steps * job.batch_size)
            parts[flipped] = min(parts[flipped], most)
            parts[fresh] = 1 - sum(parts.values())
        order = sorted(parts, key=len, reverse=True)
        examples = Mixture(order, [parts[part] for part in order]) if order[1:] else order[0]
        if not self.views.embeddings.shape[1]:
            return replace(job, examples=examples)
        student = self._student(network, views, trainer)
        return replace(job, network=student, examples=examples, loss=DistillationLoss(self.classes))

    def portable(self, inputs: Sequence[Input]) -> Self:
        """The same lessons, which after pickling can still serve networks of these inputs."""

        def portable(views: Views | None) -> Views | None:
            return views and replace(views, images=views.images.portable(inputs))

        views, unlabelled = portable(self.views), portable(self.unlabelled)
        return type(self)(self.labelled.portable(inputs), self.classes, views, unlabelled)

    def _views_at(self, input: Input) -> Examples:
        assert self.views
        if len(self.views) > KEPT_VIEWS:
            return self.views.resized(input)
        if input not in self._drawn:
            for older in list(self._drawn)[:-2]:
                del self._drawn[older]
            self._drawn[input] = self.views.resized(input).drawn()
        return self._drawn[input]

    def _flipped(self, views: Examples, recipe: Recipe) -> Examples:
        """With the flips that the recipe has and that the views were drawn without."""
        assert self.views
        drawn = self.views.recipe
        flip, vertical = recipe.flip > drawn.flip, recipe.flip_vertical > drawn.flip_vertical
        flips = Recipe(shift=0, flip=flip, flip_vertical=vertical)
        return Augmented(views, flips) if flip or vertical else views

    def _unlabelled(self, input: Input, recipe: Recipe) -> Examples:
        assert self.unlabelled
        exact, larger = map(self.unlabelled.resized, (input, oversampled(input, recipe)))
        return Augmented(exact, recipe, larger)

    def _student(self, network: GraphNetwork, views: Examples, trainer: TrainerOptions) -> Student:
        """With its projection solved, so that a network can carry on where it left off."""
        few = Tensors(*views.take(torch.arange(min(len(views), PROJECTION_VIEWS))))
        features, targets = infer(network, few, trainer, network.embed)
        embeddings = targets[:, self.classes :]
        prior = torch.zeros(features.shape[1], embeddings.shape[1])
        weight, bias = regress(features, embeddings, prior)
        student = Student(network.cpu(), embeddings.shape[1])
        student.projection.load_state_dict({"weight": weight.T, "bias": bias})
        return student
