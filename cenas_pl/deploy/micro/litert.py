"""A .tflite file run in LiteRT, and how far its labels are from the float network's."""

import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from torch import Tensor

from datamodules.examples import Examples


class Runner:
    """Maps one uint8 image, [height, width, colours], to its logits."""

    def __init__(self, file: bytes) -> None:
        # LiteRT's own integer kernels, which round more nearly as a board's do than XNNPACK's.
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.interpreter = Interpreter(
            model_content=file, num_threads=1, experimental_op_resolver_type=kernels
        )
        self.interpreter.allocate_tensors()
        [self.input] = self.interpreter.get_input_details()
        [self.output] = self.interpreter.get_output_details()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        less_128 = (pixels[None] ^ 128).view(np.int8)
        self.interpreter.set_tensor(self.input["index"], np.ascontiguousarray(less_128))
        self.interpreter.invoke()
        scale, zero_point = self.output["quantization"]
        steps = self.interpreter.get_tensor(self.output["index"])[0]
        return scale * (steps.astype(np.float32) - zero_point)


def tflite_logits(file: bytes, images: Examples) -> Tensor:
    """The images must be at the model's input."""
    run = Runner(file)
    batches = (x.permute(0, 2, 3, 1).cpu().numpy() for x, _ in images.batches(64))
    return torch.from_numpy(np.stack([run(pixels) for batch in batches for pixels in batch]))


def damage(logits: Tensor, wanted: Tensor) -> float:
    """How much worse the labels of `logits` are, by the probabilities of `wanted`: 0 if they are
    the same, and 1 if they are as bad as guesses. A near tie that tips costs almost nothing.

    It is less two standard errors, so that a few images cannot condemn a model.
    """
    shares = wanted.softmax(1)
    best = shares.amax(1)
    lost = best - shares.gather(1, logits.argmax(1, keepdim=True))[:, 0]
    sure = lost.mean() - 2 * lost.std(correction=0) / len(lost) ** 0.5
    return max(0.0, float(sure / (best.mean() - 1 / shares.shape[1]).clamp(min=1e-3)))
