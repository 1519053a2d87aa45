"""The processes of one distributed run. nerfstudio's own launcher insists on CUDA, and this one serves CPUs too."""

import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

import torch
from nerfstudio.configs.base_config import MachineConfig
from torch import distributed, multiprocessing

from geosplat.errors import GeosplatError, InputError

_FAREWELL_S = 30.0


def check(machine: MachineConfig) -> None:
    if min(machine.num_devices, machine.num_machines) < 1 or not 0 <= machine.machine_rank < machine.num_machines:
        raise InputError(
            "--machine.num-devices and --machine.num-machines must be at least 1, and --machine.machine-rank must "
            "count the machines from 0."
        )
    if machine.num_machines > 1 and machine.dist_url == "auto":
        raise InputError("Several machines need --machine.dist-url tcp://HOST:PORT, where HOST is that of rank 0.")
    if machine.device_type == "cuda" and 0 < torch.cuda.device_count() < machine.num_devices:
        raise InputError(f"--machine.num-devices is {machine.num_devices}. Give at most {torch.cuda.device_count()}.")


@contextmanager
def gathered(machine: MachineConfig, follow: Callable[[int], None]) -> Iterator[None]:
    """Join the group as this machine's first device, while new processes call `follow` with the others' numbers."""
    with tempfile.TemporaryDirectory() as folder:
        if machine.dist_url == "auto":
            machine = replace(machine, dist_url=f"file://{Path(folder, 'rendezvous').as_posix()}")
        threads = torch.get_num_threads()
        share = max(threads // machine.num_devices, 1)
        context = multiprocessing.get_context("spawn")
        helpers = [
            context.Process(target=_help, args=(machine, device, share, follow), daemon=True)
            for device in range(1, machine.num_devices)
        ]
        for helper in helpers:
            helper.start()
        try:
            torch.set_num_threads(share)
            with _joined(machine, 0):
                yield
            for helper in helpers:
                helper.join(_FAREWELL_S)
        except RuntimeError as error:
            if helpers and wait([helper.sentinel for helper in helpers], timeout=1):
                raise GeosplatError("Another process of this run has stopped. Its message is above.") from error
            raise
        finally:
            torch.set_num_threads(threads)
            for helper in helpers:
                helper.kill()


def goes_on(decision: bool, device: str) -> bool:
    """Whether there is another step. The first process decides for all, since only it hears Ctrl-C and the viewer."""
    flag = torch.tensor([int(decision)], device=device)
    distributed.broadcast(flag, 0)
    return bool(flag)


def _help(machine: MachineConfig, device: int, threads: int, follow: Callable[[int], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(threads)
    try:
        with _joined(machine, device):
            follow(device)
    except GeosplatError as error:
        raise SystemExit(f"Error: {error}") from None


@contextmanager
def _joined(machine: MachineConfig, device: int) -> Iterator[None]:
    if machine.device_type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl" if machine.device_type == "cuda" else "gloo",
        machine.dist_url,
        world_size=machine.num_devices * machine.num_machines,
        rank=machine.machine_rank * machine.num_devices + device,
    )
    try:
        yield
    finally:
        distributed.destroy_process_group()
