"""The worker of `cargo xtask bench job`. It trains until the file `done` exists."""

import json
import os
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("gloo", timeout=timedelta(seconds=30))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    done = torch.zeros(1)
    step = 0
    while not done.item():
        optimizer.zero_grad()
        model(torch.randn(8, 64)).square().mean().backward()
        optimizer.step()
        done[0] = Path("done").exists()
        dist.all_reduce(done)
        step += 1
        if step == 10:
            print(json.dumps({"event": "training", "pid": os.getpid()}), flush=True)
        # This stands for the time on a GPU, and leaves the processors to the simulated fabric.
        time.sleep(0.05)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
