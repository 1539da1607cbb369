"""Predicted arenas and file sizes against the real ones, over random genomes.

python -m benchmarks.footprint [--genomes 100] [--seed 0]
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from random import Random

import numpy as np
import timm
from tflite_micro.python.tflite_micro.runtime import Interpreter

from cenas_pl.deploy.micro.flatbuffer import to_tflite
from cenas_pl.deploy.micro.footprint import ALIGNMENT, footprint
from cenas_pl.deploy.micro.ops import COPYING, FIXED_GRIDS, lower
from cenas_pl.deploy.micro.quantised import Kernel, Quantised
from cenas_pl.models.graph import Graph
from cenas_pl.systems.cenas.sources.builtin import BUILT_IN
from cenas_pl.systems.cenas.sources.tracing import trace
from cenas_pl.systems.cenas.surgery.anatomy import Anatomy
from datamodules.images.input import Input
from evolution.genomes.expansion_operators import ShapeOperators


def random_graphs(count: int, seed: int) -> Iterator[Graph]:
    """Cut and grown sources: square or not, grey or not, with either padding and any gates."""
    rng, module = Random(seed), timm.create_model("mobilenetv3_small_100")
    mobilenet = trace(module, "mobilenet", 32, (0.5,) * 3, (0.25,) * 3).architecture
    for _ in range(count):
        side = rng.choice((16, 24, 32, 48, 64, 96))
        frame = Input(side, side, rng.choice((1, 3))).shaped(side, rng.choice((1, 1, 0.75, 1.5)))
        graph = replace(mobilenet, input=frame, mean=(0.5,), std=(0.25,))
        if rng.random() < 0.3:
            graph = rng.choice(list(BUILT_IN.values()))(10, frame)
        anatomy = Anatomy("source", graph, [frame.side])
        operators = ShapeOperators({"source": anatomy.skeleton})
        genome = operators.sample(rng)
        for _ in range(rng.randrange(8)):
            genome = rng.choice(list(operators.mutations().values()))(genome, rng)
        thin = rng.choice((1, 2, 4, 16))
        groups = tuple(group.resized(max(3, group.width // thin)) for group in genome.groups)
        gates = {at for at in anatomy.bypass if graph.layers[at].op == "mul"}
        removed = {*genome.removed, *rng.choice((gates, set()))}
        genome = replace(genome, groups=groups, removed=tuple(sorted(removed)))
        graph, _ = anatomy.plan(genome, rng.choice((2, 5, 10, 37)))
        if rng.random() < 0.5:
            layers = (replace(x, padding="same") if x.padding else x for x in graph.layers)
            graph = replace(graph, layers=tuple(layers))
        yield graph


def random_file(graph: Graph) -> bytes:
    ops, rng = lower(graph), np.random.default_rng(0)
    grids, kernels = [(1 / 255, 0)], {}
    for number, op in enumerate(ops):
        grid = rng.uniform(0.02, 0.05), -128 if op.fused else int(rng.integers(-128, 0))
        grids.append(grids[op.inputs[0]] if op.kind in COPYING else FIXED_GRIDS.get(op.kind, grid))
        if op.weights:
            kernels[number] = Kernel(
                rng.integers(-127, 128, op.weights, np.int8),
                rng.uniform(1e-3, 2e-3, op.scales).astype(np.float32),
                rng.integers(-999, 999, op.shape[-1], np.int32),
            )
    scales, zero_points = zip(*grids, strict=True)
    arrays = np.array(scales, np.float32), np.array(zero_points, np.int8)
    return to_tflite(Quantised(graph, *arrays, kernels))


def fits(file: bytes, arena: int) -> bool:
    """In a process of its own, since TFLite Micro can crash in an arena that is too small."""

    def allocate() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        Interpreter.from_bytes(file, arena_size=arena)

    process = multiprocessing.get_context("fork").Process(target=allocate)
    process.start()
    process.join()
    return process.exitcode == 0


def least_arena(file: bytes, guess: int) -> int:
    high, step = guess, 16 * ALIGNMENT
    while not fits(file, high):
        high += step
    while fits(file, high - step):
        high, step = high - step, 2 * step
    while (step := step // 2) >= 4 * ALIGNMENT:
        high -= step * fits(file, high - step)
    return high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genomes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    for graph in random_graphs(arguments.genomes, arguments.seed):
        began = time.process_time()
        predicted = footprint(graph)
        ms, file = 1000 * (time.process_time() - began), random_file(graph)
        arena = least_arena(file, predicted.ram)
        rows.append((arena, predicted.ram / arena, len(file), predicted.flash / len(file), ms))
    names = "arena", "predicted / arena", "file", "predicted / file", "milliseconds"
    print(f"{'':18}{'least':>12}{'median':>12}{'most':>12}")
    for name, column in zip(names, np.quantile(rows, [0, 0.5, 1], axis=0).T, strict=True):
        print(f"{name:18}" + "".join(f"{value:12.3f}" for value in column))


if __name__ == "__main__":
    main()
