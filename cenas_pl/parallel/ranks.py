"""DDP in processes of its own, so that all the rest of a run happens once.

Jobs and their updates travel over private pipes. Only the run's own process writes files.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from queue import SimpleQueue

import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed

from ..errors import UserError
from ..training.devices import TrainerOptions, make_trainer
from ..training.learner import fit_remote
from ..training.task import Task, Update

LEAST_SHARD = 2
"""The fewest examples of a batch for each rank, since a batch norm cannot train on one."""


class Ranks:
    """One process for each of the Trainer's devices. They serve until `close`."""

    def __init__(self, options: TrainerOptions, count: int) -> None:
        self.meeting = tempfile.mkdtemp(prefix="cenas-ddp-")
        self.pipes: list[Connection] = []
        self.processes: list[subprocess.Popen[bytes]] = []
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        environment = {
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "TORCH_CPP_LOG_LEVEL": "ERROR",  # Else DDP warns when no parameter is unused.
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)),
            "NODE_RANK": "0",
        }
        for rank in range(count):
            ours, theirs = Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), self.meeting],
                    env=environment | {"LOCAL_RANK": str(rank)},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=0,  # Ctrl-C is for the run's process, which then ends these.
                )
            self.pipes.append(ours)
            self.processes.append(process)
        self.options, self.met = dict(options), False

    def ready(self) -> None:
        """Wait until the ranks have met."""
        if not self.met:
            self._ask(self.options, None)
            self.met = True

    def fit(self, task: Task) -> None:
        self.ready()
        self._ask(task.portable(), task)

    def close(self) -> None:
        for process, pipe in zip(self.processes, self.pipes, strict=True):
            process.kill()
            process.wait()
            pipe.close()
        shutil.rmtree(self.meeting, ignore_errors=True)

    def _ask(self, request: object, task: Task | None) -> None:
        """Pass the ranks' updates to `task`, until each has said None."""
        message = pickle.dumps(request)
        for pipe in self.pipes:
            with suppress(ConnectionError):  # Reading from it will tell.
                pipe.send_bytes(message)
        busy = list(self.pipes)
        while busy:
            ready = wait(busy)
            for pipe in [pipe for pipe in busy if pipe in ready]:
                update = self._read(pipe)
                if update is None:
                    busy.remove(pipe)
                elif isinstance(update, str):
                    self._require_alive()  # One rank's death fails the others too.
                    raise RuntimeError(f"DDP rank {self.pipes.index(pipe)} failed:\n{update}")
                elif task:
                    task.receive(update)

    def _read(self, pipe: Connection) -> Update | str | None:
        try:
            return pipe.recv()
        except (EOFError, OSError):
            self.processes[self.pipes.index(pipe)].wait()
            self._require_alive()
            raise

    def _require_alive(self) -> None:
        for rank, process in enumerate(self.processes):
            if (status := process.poll()) is not None:
                raise UserError(
                    f"DDP rank {rank} ended with status {status}; the same command carries on"
                )


def serve(pipe: Connection, meeting: Path) -> None:
    """The main loop of a rank: train each job that arrives, and send back its updates."""
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        """The pipe closes when the run's process ends, however that happens."""
        with suppress(EOFError, OSError):
            while True:
                requests.put(pipe.recv_bytes())
        shutil.rmtree(meeting, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        options = pickle.loads(requests.get())
        _meet(options, meeting)
        send = pipe.send if distributed.get_rank() == 0 else lambda _: None
        while True:
            pipe.send(None)
            job, progress = pickle.loads(requests.get())
            # Evolved networks can hold parameters that no output depends on.
            strategy = DDPStrategy(find_unused_parameters=True)
            fit_remote(job, progress, options | {"strategy": strategy}, send)
            del job, progress, strategy
            torch.cuda.empty_cache()
    except Exception:
        with suppress(OSError):
            pipe.send(traceback.format_exc())
        threading.Event().wait()  # Leaving now would fail the other ranks, and hide the cause.


def _meet(options: TrainerOptions, meeting: Path) -> None:
    """Join the process group through a private file, where Lightning would open a public port."""
    trainer = make_trainer({**options, "strategy": "ddp"})
    device = trainer.strategy.root_device
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=distributed.FileStore(str(meeting / "store"), trainer.num_devices),
        rank=trainer.local_rank,
        world_size=trainer.num_devices,
        device_id=device if on_gpu else None,
    )


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Path(sys.argv[2]))
