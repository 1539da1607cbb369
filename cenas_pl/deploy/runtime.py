"""Image classifiers in ONNX Runtime. It imports no torch."""

import hashlib
import json
import runpy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike

from datamodules.images.input import Input
from datamodules.images.reader import usable_cores

from ..files import MAX_MODEL_BYTES, reading
from ..models.card import input_of_format_1
from .seen import Seen

if TYPE_CHECKING:
    from onnx import ModelProto

MAX_WORKING_BYTES = 3 * 2**30
BATCH_VALUES = 1 << 18

ort.disable_telemetry_events()


class Session:
    """Maps float32 images [count, colours, height, width] in 0..1 to logits."""

    def __init__(self, model: bytes, threads: int | None = None, trusted: bool = True) -> None:
        _limit_memory()
        options = ort.SessionOptions()
        # The runtime's own default counts cores that this process may not use.
        options.intra_op_num_threads = threads or usable_cores()
        options.log_severity_level = 4
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Idle threads would spin on the cores that decode the next images.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = ort.InferenceSession(
            model,
            options,
            ["CPUExecutionProvider"],
            # Folding allocates outside the limit.
            disabled_optimizers=[] if trusted else ["ConstantFolding"],
        )
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.classes: list[str] = json.loads(metadata.get("classes", "[]"))
        width = self.session.get_inputs()[0].shape[-1]
        described = json.loads(metadata.get("input", "null")) or input_of_format_1(width)
        self.input = msgspec.convert(described, Input)
        self.seen = Seen.from_json(metadata.get("seen", "{}"))
        self.outputs = [output.name for output in self.session.get_outputs()]

    @classmethod
    def open(cls, path: Path) -> Self:
        """A file that may be damaged or a stranger's."""
        with reading(path, MAX_MODEL_BYTES) as content:
            _vet(_model_message().FromString(content))
            session = cls(content, trusted=False)
            named = all(isinstance(name, str) for name in session.classes)
            logits, strangeness = session.run(session.blank())
            if not named or logits.shape != (1, len(session.classes)):
                raise ValueError("it needs one class name for each output")
            if strangeness is not None and strangeness.shape != (1,):
                raise ValueError("it needs one strangeness for each image")
        return session

    @property
    def batch_size(self) -> int:
        return max(1, BATCH_VALUES // self.input.values)

    def __call__(self, images: ArrayLike) -> np.ndarray:
        return self.run(images)[0]

    def run(self, images: ArrayLike) -> tuple[np.ndarray, np.ndarray | None]:
        """The logits, and each image's strangeness if the file gives that."""
        values = self.session.run(None, {"images": np.ascontiguousarray(images)})
        return values[0], dict(zip(self.outputs, values, strict=True)).get("strangeness")

    def blank(self) -> np.ndarray:
        height, width, colours = self.input.shape
        return np.full((1, colours, height, width), 0.5, np.float32)


def familiar_path(path: Path) -> Path:
    """Of the file beside an export that gives the strangeness, where the export itself does not."""
    return path.with_suffix(f".familiar{path.suffix}")


def metadata_for(classes: Sequence[str], input: Input, seen: Seen | None = None) -> dict[str, str]:
    """What an exported file says of itself."""
    described = {"classes": json.dumps(list(classes)), "input": json.dumps(asdict(input))}
    return described | {"resize": input.rule} | ({"seen": seen.for_export()} if seen else {})


def sealed(model: "ModelProto", metadata: dict[str, str]) -> bytes:
    """The model's file, with a checksum by which `Session.open` notices damaged weights."""
    del model.metadata_props[:]
    for key, value in (metadata | {"weights_sha256": _checksum(model)}).items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def _checksum(model: "ModelProto") -> str:
    digest = hashlib.sha256()
    for tensor in model.graph.initializer:
        digest.update(tensor.raw_data)
    return digest.hexdigest()


def _vet(model: "ModelProto") -> None:
    """Only standard operators, with no loops and no references to other files."""
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    nested = any(a.HasField("g") or a.graphs or a.HasField("sparse_tensor") for a in attributes)
    if nested or model.functions or graph.sparse_initializer or any(n.domain for n in graph.node):
        raise ValueError("it is not a plain feed-forward graph")
    if any(t.data_location for t in (*graph.initializer, *(a.t for a in attributes))):
        raise ValueError("it refers to other files")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if metadata.get("weights_sha256") != _checksum(model):
        raise ValueError("its weights do not match their checksum")


@cache
def _model_message() -> type["ModelProto"]:
    """ONNX's schema alone, since the whole package takes longer to import than the runtime."""
    package = find_spec("onnx")
    assert package and package.origin
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))["ModelProto"]


@cache
def _limit_memory() -> None:
    kind, memory = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, ort.OrtMemType.DEFAULT
    arena = ort.OrtArenaCfg({"max_mem": MAX_WORKING_BYTES})
    with suppress(RuntimeError):  # The program that imported us has set a limit of its own.
        ort.create_and_register_allocator(ort.OrtMemoryInfo("Cpu", kind, 0, memory), arena)
