"""A PyTorch training loop that ends as soon as one of the job's hosts is dead.

    srun torchrun --max-restarts 3 ... train.py

A collective that waits for a dead peer blocks until its timeout, and no Python signal handler
runs meanwhile. So the watcher's thread ends the process, and the launcher starts it again.
"""

from __future__ import annotations

import os
import sys

import ibwatch


def exit_if_dead(event: ibwatch.Event) -> None:
    # A host that has lost only some rails, a gap and a suspect are no reason to stop.
    if event.kind == "host_down":
        print(f"stopping: {event['summary']}", file=sys.stderr, flush=True)
        os._exit(os.EX_TEMPFAIL)


def train() -> None:
    import torch
    import torch.distributed

    torch.distributed.init_process_group()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(100_000):
        optimizer.zero_grad()
        model(torch.randn(32, 16)).square().mean().backward()
        optimizer.step()
    torch.distributed.destroy_process_group()


def main() -> None:
    with ibwatch.watch(os.environ["SLURM_JOB_NODELIST"], callback=exit_if_dead):
        train()


if __name__ == "__main__":
    main()
