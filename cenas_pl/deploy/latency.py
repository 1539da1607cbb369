"""Latency is measured on the exported model, and not inferred from MACs."""

from ..networks.base import ImageNetwork
from .onnx_writer import to_onnx
from .runtime import onnx_latency_ms


def latency_ms(network: ImageNetwork) -> float:
    """Milliseconds for one image in ONNX Runtime, on one core of this machine."""
    return onnx_latency_ms(to_onnx(network))
