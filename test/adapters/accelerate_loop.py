"""A training loop under Accelerate. As a program, it is one of several processes."""

import json
import math
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from adapters.toys import FLAGS, recorded_rates

import espsched
from espsched.adapters.accelerate import prepare


def train(epochs, load=None, save=None, overflow_at=(), fused=False, **settings):
    """Each process gets 7 batches an epoch, which make 3 updates. The plan is for 4 epochs."""
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3, **settings)
    if overflow_at:
        accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=4)
    examples = 13 * accelerator.num_processes
    loader = torch.utils.data.DataLoader(torch.ones(examples, 1), batch_size=2)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=fused)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    per_epoch = math.ceil(len(loader) / accelerator.gradient_accumulation_steps)
    scheduler = espsched.build_scheduler(
        optimizer, f"{FLAGS} --epochs 4", steps_per_epoch=per_epoch
    )
    scheduler = prepare(accelerator, scheduler)
    if load:
        accelerator.load_state(load)
    with recorded_rates() as rates:
        for number, batch in enumerate((x for _ in range(epochs) for x in loader), 1):
            with accelerator.accumulate(model):
                factor = torch.inf if number in overflow_at else 1
                accelerator.backward(model(batch).mean() * factor)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
    if save:
        accelerator.save_state(save)
        accelerator.wait_for_everyone()
    return rates


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    state = str(directory / "state")
    result = {"resumed": train(1, save=state) + train(3, load=state)}
    result["overflow"] = train(4, overflow_at=(4, 9))
    accelerator = Accelerator(cpu=True)
    result["processes"] = accelerator.num_processes
    (directory / f"{accelerator.process_index}.json").write_text(json.dumps(result))
    accelerator.end_training()
