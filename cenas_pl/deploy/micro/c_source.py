"""A .tflite file as C source, with an example of firmware that runs it."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...errors import UserError
from .footprint import footprint
from .ops import lower
from .quantised import Quantised

# The header holds nothing that changes with the weights, so retraining leaves it as it is.
_HEADER = """\
/* An int8 image classifier for TFLite Micro, written by cenas-pl. */
#pragma once

/* The input is int8 [1, height, width, colours]: each pixel less 128, as RGB or grey. */
#define MODEL_HEIGHT {input.height}
#define MODEL_WIDTH {input.width}
#define MODEL_COLOURS {input.colours}
#define MODEL_CLASSES {classes}

/* Enough for the reference kernels. Optimised ones, such as CMSIS-NN, can need more. */
#ifndef MODEL_ARENA_BYTES
#define MODEL_ARENA_BYTES {arena}
#endif

#define MODEL_OP_COUNT {count}
#define MODEL_ADD_OPS(resolver) \\
  do {{ \\
{adds}
  }} while (0)

#ifdef __cplusplus
extern "C" {{
#endif

extern const unsigned char model_data[];
extern const unsigned long model_data_bytes;
extern const char *const model_labels[MODEL_CLASSES]; /* UTF-8 */

#ifdef __cplusplus
}}
#endif
"""

_SOURCE = """\
#include "{header}"

const char *const model_labels[MODEL_CLASSES] = {{
{labels}
}};

const unsigned long model_data_bytes = {size};

#ifdef __cplusplus
alignas(16)
#else
_Alignas(16)
#endif
const unsigned char model_data[] = {{
{rows}
}};
"""

_EXAMPLE = """\
// Firmware for TFLite Micro: call classifier_setup() once, and classify() for each frame.
#include <stdint.h>

#include "{header}"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

alignas(16) static uint8_t arena[MODEL_ARENA_BYTES];
static tflite::MicroInterpreter *interpreter;

bool classifier_setup() {{
  static tflite::MicroMutableOpResolver<MODEL_OP_COUNT> resolver;
  MODEL_ADD_OPS(resolver);
  static tflite::MicroInterpreter made(tflite::GetModel(model_data), resolver, arena, sizeof arena);
  interpreter = &made;
  return interpreter->AllocateTensors() == kTfLiteOk;
}}

// Takes MODEL_HEIGHT rows of MODEL_WIDTH pixels, each of MODEL_COLOURS bytes.
// Returns the label, or nullptr if the model could not run.
const char *classify(const uint8_t *pixels) {{
  int8_t *input = interpreter->input(0)->data.int8;
  for (int i = 0; i < MODEL_HEIGHT * MODEL_WIDTH * MODEL_COLOURS; i++) input[i] = pixels[i] - 128;
  if (interpreter->Invoke() != kTfLiteOk) return nullptr;

  const int8_t *logits = interpreter->output(0)->data.int8;
  int best = 0;
  for (int i = 1; i < MODEL_CLASSES; i++) {{
    if (logits[i] > logits[best]) best = i;
  }}
  return model_labels[best];
}}
"""


def c_paths(source: Path) -> list[Path]:
    """The source, and beside it its header and the example."""
    if re.search(r"[\"'\\?\x00-\x1f]", source.name):
        raise UserError(f"C cannot include a header named after {source.name!r}; change --out")
    return [source, source.with_suffix(".h"), source.with_name(f"{source.stem}_example.cc")]


def to_c(model: Quantised, file: bytes, classes: Sequence[str], path: Path) -> dict[Path, bytes]:
    """The content of each of `c_paths(path)`."""
    graph, paths = model.graph, c_paths(path)
    kinds, header = sorted({op.kind for op in lower(graph)}), paths[1].name
    rows = (",".join(map(str, file[at : at + 24])) for at in range(0, len(file), 24))
    texts = (
        _SOURCE.format(
            header=header,
            labels="\n".join(f"  {_literal(name)}," for name in classes),
            size=len(file),
            rows="\n".join(f"  {row}," for row in rows),
        ),
        _HEADER.format(
            input=graph.input,
            classes=graph.classes,
            arena=footprint(graph).ram,
            count=len(kinds),
            adds="\n".join(f"    (resolver).{_adder(kind)}(); \\" for kind in kinds),
        ),
        _EXAMPLE.format(header=header),
    )
    return {each: text.encode() for each, text in zip(paths, texts, strict=True)}


def _adder(kind: str) -> str:
    """The method of `MicroMutableOpResolver` that registers an op."""
    return "AddPadV2" if kind == "PADV2" else "Add" + kind.title().replace("_", "")


def _literal(text: str) -> str:
    """All but the plainest bytes are in octal, so that no name can end the string."""
    escaped = re.sub(rb"[^\w .,+-]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'
