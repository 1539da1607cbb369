"""The commands as functions. Each imports what it needs, so that the light ones start at once."""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from datamodules import Skipped
from datamodules.disk import each_path, expanded

from .config import Config
from .config.grid import SEEDS
from .deploy.results import Evaluation, Export, Prediction
from .errors import UserError
from .models.card import read_card

if TYPE_CHECKING:
    from lightning.pytorch import Callback, LightningDataModule
    from lightning.pytorch.loggers import Logger
    from torch import nn
    from torch.utils.data import Dataset

    from .deploy.runtime import Session
    from .models.saved import Model

PathLike = str | os.PathLike[str]
Format = Literal["onnx", "onnx-int8", "pt2", "tflite", "c"]


def train(
    data: PathLike | Dataset[Any] | LightningDataModule | None = None,
    *,
    config: PathLike | None = None,
    source: nn.Module | PathLike | Sequence[PathLike] | Mapping[str, Any] | None = None,
    callbacks: Callback | Sequence[Callback] | None = None,
    logger: Logger | Sequence[Logger] | bool | None = None,
    **sections: Any,
) -> Path:
    """Do a run, or what is left of it, and return its folder.

    Keywords are config keys, as in `train("photos", budget={"macs": 5e6}, out="runs/mine")`.
    `source` is that section, or just its `model`. The model may be your own `nn.Module`, and
    the section may then give the `mean`, `std` and `size` of its inputs.

    `data` is a path, a named set, a torch `Dataset` or a `LightningDataModule`. `callbacks` see
    every training of the run, and `logger` takes the place of W&B; see docs/lightning.md.
    """
    began = time.monotonic()
    from .guest import restoring_globals

    with restoring_globals():
        settings = _settings(data, config, source, sections)
        from .pipeline.search_only import run_search, searches_only

        if searches_only(settings):
            return run_search(settings, began, logger)
        from .pipeline.stages import run_pipeline
        from .training.callbacks import build_callbacks, build_loggers, observing

        with observing(callbacks=build_callbacks(callbacks), loggers=build_loggers(logger)):
            return run_pipeline(settings, began)


def compare(
    data: PathLike | Dataset[Any] | LightningDataModule | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = SEEDS,
    jobs: int | None = None,
    config: PathLike | None = None,
    source: nn.Module | PathLike | Sequence[PathLike] | Mapping[str, Any] | None = None,
    **sections: Any,
) -> Path:
    """Run every combination of `vary` with each seed, and return the folder that compares them.

    `vary` lists values by dotted key, as in `{"search.algorithm": ["aging", "random"]}`. `jobs`
    runs go side by side. The rest is as for `train`; see docs/compare.md.
    """
    from .guest import restoring_globals

    def configure(choice: Mapping[str, Any]) -> Config:
        keys = {**sections, **choice}
        own_source = keys.pop("source", source)
        return _settings(data, keys.pop("config", config), own_source, keys)

    if config is not None and "config" in (vary or {}):
        raise UserError("config is both given and varied; let each varied file include the other")
    with restoring_globals():
        from .pipeline import compare as comparing

        return comparing.compare(configure, vary or {}, seeds, jobs)[0]


def _settings(data: Any, config: PathLike | None, source: Any, sections: dict[str, Any]) -> Config:
    """The config for `train`, with data and a source that are in memory saved to the cache."""
    from .config.parser import make_config

    section: dict[str, Any] = dict(source) if isinstance(source, Mapping) else {"model": source}
    module = section.pop("model", None)
    inputs = {}
    if own := "torch" in sys.modules and isinstance(module, sys.modules["torch"].nn.Module):
        inputs = {key: section.pop(key) for key in ("mean", "std", "size") if key in section}
    elif module is not None:
        section["model"] = module
    files = [] if config is None else [os.fspath(config)]
    configure = partial(make_config, files, sections, {"source": section})
    if own:
        from .systems.cenas.sources.loading import adopt

        cache_dir = expanded(configure(data=None if data is None else ".").cache_dir)
        section["model"] = adopt(module, cache_dir, **inputs)
    if data is None or isinstance(data, str | os.PathLike):
        return configure(data=data)
    return configure(data=_saved_dataset(data, configure(data=".")))


def _saved_dataset(data: Any, settings: Config) -> Path:
    from lightning.pytorch import seed_everything

    from datamodules.images.datasets import save_dataset

    seed_everything(settings.seed, verbose=False)  # Random splits and transforms must repeat.
    del os.environ["PL_GLOBAL_SEED"]  # Else each DDP fit would seed again.
    return save_dataset(data, expanded(settings.cache_dir))


def load(run: PathLike) -> Model:
    """A run's model in eval mode: an `nn.Module` with `classes`, `preprocessing` and `network`."""
    read_card(expanded(run))  # A wrong folder is refused before torch is imported.
    from .models import saved

    return saved.load(run)


def predict(run: PathLike | Model, paths: PathLike | Iterable[PathLike]) -> list[Prediction]:
    """A label for each image in the files and folders. Unreadable ones are warned of."""
    from .deploy.prediction import images_in, predictions

    files = images_in(each_path(paths))
    results = list(predictions(_session(run), files))
    skipped = [result for result in results if isinstance(result, Skipped)]
    if len(skipped) == len(results):
        raise UserError(f"no readable images ({skipped[0]})")
    _warn(skipped)
    return [result for result in results if isinstance(result, Prediction)]


def evaluate(
    run: PathLike | Model,
    data: PathLike,
    *,
    data_dir: PathLike = Config.data_dir,
    cache_dir: PathLike = Config.cache_dir,
) -> Evaluation:
    """Accuracy on the test split of `data`, or on all of it, less the model's training images."""
    session = _session(run)
    from .deploy import evaluation

    path = expanded(run) if isinstance(run, str | os.PathLike) else run.folder
    folders = expanded(data_dir), expanded(cache_dir)
    return evaluation.evaluate(session, evaluation.seen_by(session, path), _data(data), *folders)


def export(
    run: PathLike | Model,
    format: Format = "onnx",
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    data_dir: PathLike = Config.data_dir,
    cache_dir: PathLike = Config.cache_dir,
) -> Export:
    """Write an export, by default into the run folder, and check it on `data` or the run's own."""
    model = _classifier(run)
    from .deploy import exporting

    images, file = None if data is None else _data(data), None if out is None else expanded(out)
    return exporting.export(model, format, images, file, expanded(data_dir), expanded(cache_dir))


def add_class(
    run: PathLike | Model, name: str, paths: PathLike | Iterable[PathLike], *, out: PathLike
) -> Path:
    """Write a new run whose model also knows the class that the images show, and return it."""
    from .deploy.prediction import images_in

    files, model = images_in(each_path(paths)), _classifier(run)
    from .deploy import adding

    _warn(adding.add_class(model, name, files, expanded(out))[1])
    return expanded(out)


def _session(run: PathLike | Model) -> Session:
    from .deploy.prediction import open_session, session_of

    return open_session(expanded(run)) if isinstance(run, str | os.PathLike) else session_of(run)


def _classifier(run: PathLike | Model) -> Model:
    model = load(run) if isinstance(run, str | os.PathLike) else run
    model.classifier()
    return model.eval()


def _data(data: PathLike) -> str | Path:
    """Only a string can be a named set."""
    return data if isinstance(data, str) else Path(data)


def _warn(skipped: list[Skipped]) -> None:
    for entry in skipped:
        warnings.warn(str(entry), stacklevel=3)
