"""Whole runs side by side, in this machine's processes or on a Ray cluster."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from pathlib import Path
from typing import Any, TypeVar

from joblib.externals import loky

from ..errors import UserError
from .cluster import connected

T = TypeVar("T")

cores = loky.cpu_count


def in_processes(
    works: Sequence[Callable[[], T]], jobs: int
) -> Generator[tuple[int, T], None, None]:
    """Each work's index and result as it ends. The processes share the cores equally.

    loky, unlike multiprocessing, does not run the caller's script again in each process.
    """
    if jobs == 1:
        yield from enumerate(work() for work in works)
        return
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    threads = os.environ.get(names[0], str(max(1, cores() // jobs)))
    pool = loky.ProcessPoolExecutor(
        jobs, initializer=_end_with, initargs=(os.getpid(),), env=dict.fromkeys(names, threads)
    )
    done = False
    try:
        futures = {pool.submit(work): index for index, work in enumerate(works)}
        for future in as_completed(futures):
            yield futures[future], future.result()
        done = True
    except BrokenExecutor:
        raise UserError(
            "a run's process died, perhaps for want of memory; "
            "the same command with fewer --jobs carries on"
        ) from None
    finally:
        pool.shutdown(kill_workers=not done)


def _end_with(parent: int) -> None:
    """A run that outlived a killed parent would hold its folder against the next one."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    if sys.platform != "win32":  # There a launcher may stand between the two.
        threading.Thread(target=watch, daemon=True).start()


def on_ray(
    works: Sequence[Callable[[], T]], address: str, shared: Path, gpus: bool, jobs: int | None
) -> Generator[tuple[int, T], None, None]:
    """As `in_processes`, with a CPU or a GPU for each. Every node must see the file `shared`."""
    with connected(address):
        import ray
        from ray.exceptions import RayError, RayTaskError

        gpus = gpus and "GPU" in ray.cluster_resources() and sys.platform != "darwin"
        task: Any = ray.remote(num_cpus=int(not gpus), num_gpus=int(gpus))(_on_node)
        waiting = list(enumerate(works))[::-1]
        running: dict[Any, int] = {}
        try:
            while waiting or running:
                while waiting and len(running) < (jobs or len(works)):
                    index, work = waiting.pop()
                    running[task.remote(work, Path.cwd(), shared.resolve())] = index
                (ended,), _ = ray.wait(list(running))
                yield running.pop(ended), ray.get(ended)
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:
            raise UserError(f"Ray lost a run ({error}); the same command carries on") from error
        finally:
            for call in running:
                ray.cancel(call, force=True)


def _on_node(work: Callable[[], T], directory: Path, shared: Path) -> T:
    if not (shared.exists() and directory.is_dir()):
        raise UserError(
            f"a Ray node cannot see {shared.parent} or {directory}; work on a disk that the nodes "
            "share, or give --jobs 1 so that runs take turns and each spreads its evaluations"
        )
    os.chdir(directory)
    return work()
