"""An image classifier's folder, with all that predict, evaluate, export and add-class need."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..deploy.calibration import best_scale, scale_logits
from ..deploy.familiar import fit_familiarity
from ..deploy.held_out import HeldOut
from ..deploy.onnx_writer import onnx_files
from ..deploy.origin import Origin
from ..deploy.outputs import ExportDiffers, outputs, require_same
from ..deploy.runtime import Session
from ..deploy.stand_ins import StandIns
from ..files import write_atomically
from ..models.base import ImageNetwork
from ..models.saved import save_model
from ..systems.images import ImageTask, seen_in
from ..training.devices import device_of

CHECK_IMAGES = 16
HELD_OUT_IMAGES = 2000


@dataclass
class Classifier:
    task: ImageTask
    network: ImageNetwork
    earlier: ImageNetwork | None
    """The network when it was validated, before any training on the validation images."""
    folder: Path

    @cached_property
    def held_out(self) -> HeldOut | None:
        task, validation = self.task, self.task.validation
        if self.earlier is None or validation is task.data.train:
            return None
        images = validation.subset(~task.inherited.includes(validation)).sample(HELD_OUT_IMAGES)
        if not len(images):
            return None
        held = HeldOut(self.earlier.to(device_of(task.config.trainer)).eval(), images)
        return held if held.logits.isfinite().all() else None

    def calibrate(self) -> None:
        """The last training changes the best temperature little, so the earlier one is used."""
        if held := self.held_out:
            scale_logits(self.network, best_scale(held.logits, held.images.labels))

    def write(self, preprocessing: dict[str, Any], licences: Mapping[str, str | None]) -> list[str]:
        """Returns a warning for what could not be written."""
        task, folder, train = self.task, self.folder, self.task.data.train
        network = self.network.to(device_of(task.config.trainer)).eval()
        familiarity, seen = fit_familiarity(network, train), seen_in(task.data) | task.inherited
        budget = task.config.budget.limits
        save_model(folder, network, task.classes, preprocessing, licences, budget, familiarity)
        Origin.of(task.config, train.input, seen).write(folder)
        StandIns.of(network, train, self.held_out).write(folder)

        path = folder / "model.onnx"
        exports = onnx_files(path, network.cpu(), task.classes, familiarity, seen, budget)
        few = train.sample(CHECK_IMAGES).resized(network.input)
        try:
            require_same(outputs(Session(exports[path]), few), outputs(network, few))
        except ExportDiffers as error:
            return [f"There is no model.onnx, since {error}."]
        for path, content in exports.items():
            write_atomically(path, content)
        return []
