"""Labels for image files, from model.onnx. It imports no torch."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from datamodules import Skipped
from datamodules.images.finding import find_images
from datamodules.images.reader import read_images

from ..errors import UserError
from ..models.card import read_card
from .results import Prediction
from .runtime import Session, familiar_path

if TYPE_CHECKING:
    from ..models.saved import Model


def open_session(run: Path) -> Session:
    """For a run folder, or for an ONNX file that `export` wrote."""
    path = run if run.suffix == ".onnx" and not run.is_dir() else run / "model.onnx"
    if path != run and familiar_path(path).exists():
        return Session.open(familiar_path(path))
    if path == run or path.exists():
        return Session.open(path)
    read_card(run)  # A wrong folder is refused before torch is imported.
    from ..models.saved import load

    return session_of(load(run))


def session_of(model: "Model") -> Session:
    from .onnx_writer import to_onnx
    from .outputs import require_same_on_a_pattern

    network = model.classifier()
    session = Session(to_onnx(network, model.classes, model.familiarity))
    require_same_on_a_pattern(session, network)
    return session


def images_in(paths: Iterable[Path]) -> list[Path]:
    paths = list(paths)
    if files := find_images(paths):
        return files
    raise UserError(f"no images in {', '.join(map(str, paths)) or 'the paths'}; give image files")


def predictions(session: Session, files: list[Path]) -> Iterator[Prediction | Skipped]:
    """One for each file, as they are ready. Memory does not grow with their number."""
    decoded = zip(files, read_images(files, session.input), strict=True)
    while batch := list(islice(decoded, session.batch_size)):
        yield from (Skipped(path, image) for path, image in batch if isinstance(image, str))
        if readable := [(path, image) for path, image in batch if not isinstance(image, str)]:
            paths, images = zip(*readable, strict=True)
            logits, strangeness = session.run(
                np.stack(images).transpose(0, 3, 1, 2) / np.float32(255)
            )
            require_finite(logits)
            confidences = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
            labels = [session.classes[label] for label in logits.argmax(1)]
            familiar = [None] * len(paths) if strangeness is None else (strangeness <= 1).tolist()
            yield from map(Prediction, paths, labels, confidences.tolist(), familiar)


def require_finite(logits: np.ndarray) -> None:
    if not np.isfinite(logits).all():
        raise UserError("the model's outputs are not finite; train it again at a lower rate")
