"""`espsched train`: put text, model, schedule and hooks together, and run them."""

import argparse
from contextlib import closing
from dataclasses import asdict
from typing import Any

import torch
from rich.console import Console

from espsched.lm.batches import TrainBatches, valid_batches
from espsched.lm.corpus import Corpus, load_corpus
from espsched.lm.directory import RunDirectory
from espsched.lm.model import CharTransformer, next_character_loss
from espsched.lm.options import DEFAULT_MAX_STEPS, recorded_options
from espsched.lm.saved import SettingsHook
from espsched.options.build import build_optimizer, build_scheduler
from espsched.options.plan import Plan
from espsched.options.written import config_text
from espsched.preview.groups import group_table
from espsched.trainer import (
    BaseHook,
    CheckpointHook,
    LogHook,
    LRSchedulerHook,
    ProgressHook,
    StopHook,
    TensorboardHook,
    Trainer,
    ValidationHook,
    process_group,
)
from espsched.trainer.distributed import gather, on_rank_zero, rank, world_size
from espsched.utils.errors import ConfigError, located, note, warn
from espsched.utils.names import flag_of
from espsched.utils.units import Run, to_updates


def train(args: argparse.Namespace) -> int:
    """Train as `args` say. Return 0, or 128 plus the number of the signal that stopped the run."""
    corpus = load_corpus(args.train_text, args.context)
    data = TrainBatches(corpus.train, args.context, args.batch_size, args.accum_grad, args.seed)
    run = _size_of_run(Plan(args), data)
    max_steps = run.max_steps or DEFAULT_MAX_STEPS
    device = None if args.device == "auto" else args.device
    with process_group(device), closing(RunDirectory(args.outdir)) as directory:
        model = _build_model(args, corpus)
        optimizer = build_optimizer(model, args)
        scheduler = build_scheduler(optimizer, args, **asdict(run))
        settings = SettingsHook(args, corpus)
        stop = _stop(args, run)
        saver = CheckpointHook(directory.checkpoints, _updates(args, "save_every", run), args.keep)
        hooks = [
            LRSchedulerHook(scheduler, by_epoch=False),
            LogHook(directory.log),
            *([TensorboardHook(directory.tensorboard)] if args.tensorboard else []),
            _validation(args, corpus, run, scheduler.observes),
            ProgressHook(),
            settings,
            stop,
            saver,
        ]
        trainer = Trainer(
            model,
            optimizer,
            data,
            next_character_loss,
            hooks=hooks,
            accum_grad=args.accum_grad,
            precision=args.precision,
            device=device,
        )
        checkpoint = on_rank_zero(lambda: directory.find_start(args.resume, args.resume_from))
        if checkpoint is not None:
            settings.check(checkpoint)
            if not _resume(trainer, checkpoint, max_steps, stop.at):
                return 0

        # Nothing has been written so far, and nothing is refused from here on.
        config = config_text(args, run, recorded_options(args))
        if on_rank_zero(lambda: directory.begin(config, trainer.cur_step)):
            saver.save(trainer)  # from now on, --resume alone goes on with this branch
        if rank() == 0:
            Console().print(group_table(scheduler))
        trainer.fit(max_steps)
        if rank() == 0:
            print(_last_word(trainer, corpus, directory))
        number = max(gather(stop.signal or 0))
        return 128 + number if number else 0


def _size_of_run(plan: Plan, data: TrainBatches) -> Run:
    """The sizes come from the data. A flag may overrule them, but not quietly."""
    sizes = {}
    for name, truth, counted in (
        ("steps_per_epoch", "a pass over the text takes {} updates", "--epochs and ep"),
        ("tokens_per_step", "an update has {} characters", "durations in tok"),
    ):
        stated, actual = plan.values[name], getattr(data, name)
        sizes[name] = stated or actual
        if sizes[name] != actual:
            warn(
                f"{flag_of(name)} is {stated}, but {truth.format(actual)}. {counted} count by "
                f"{stated}; give {flag_of(name)} {actual}, or none, to count by the data."
            )
    return plan.run(**sizes)


def _updates(args: argparse.Namespace, name: str, run: Run) -> int:
    value = getattr(args, name)
    with located(flag_of(name)):
        updates = to_updates(value, run)
        if value != 0 and updates == 0:
            raise ConfigError(f"{value} is less than one update.")
    return updates


def _build_model(args: argparse.Namespace, corpus: Corpus) -> CharTransformer:
    if args.batch_size < world_size():
        raise ConfigError(
            f"--batch-size {args.batch_size} is shared out among {world_size()} processes, "
            f"so it must be {world_size()} or more."
        )
    torch.manual_seed(args.seed)
    model = CharTransformer(
        len(corpus.vocabulary), args.layers, args.width, args.heads, args.dropout
    )
    torch.manual_seed(args.seed + 1 + rank())  # dropout must differ between the processes
    return model


def _validation(args: argparse.Namespace, corpus: Corpus, run: Run, observed: bool) -> BaseHook:
    every = _updates(args, "valid_every", run)
    if observed and every == 0:
        raise ConfigError("--valid-every 0 leaves the schedule nothing to observe. Give 1 or more.")
    if observed and every >= (run.max_steps or 0):
        warn(
            f"the schedule observes the validation loss, but with --valid-every {every} "
            f"none comes before the last of the {run.max_steps} updates."
        )
    return ValidationHook(valid_batches(corpus.valid, args.context), every)


def _stop(args: argparse.Namespace, run: Run) -> StopHook:
    at = None if args.stop_at is None else _updates(args, "stop_at", run)
    if at and at > (run.max_steps or 0):
        note(f"the run ends after {run.max_steps} updates, before --stop-at {args.stop_at}.")
    return StopHook(at)


def _resume(
    trainer: Trainer, checkpoint: dict[str, Any], max_steps: int, stop_at: int | None
) -> bool:
    """Load the checkpoint, and return whether any update is left to make."""
    step = checkpoint["step"]
    if step > max_steps:
        raise ConfigError(
            f"The checkpoint has made {step} updates, and the run is to have only {max_steps}. "
            f"Give --max-steps {step} or more, or the run's own flags by --config DIR/config.yaml."
        )
    trainer.load_state_dict(checkpoint)
    if step == max_steps:
        note(f"the run has made all of its {step} updates. A larger --max-steps extends it.")
    elif stop_at is not None and step >= stop_at:
        note(f"the run has made {step} updates, so --stop-at {stop_at} leaves none to make.")
    else:
        note(f"going on after {step} of {max_steps} updates.")
        return True
    return False


def _last_word(trainer: Trainer, corpus: Corpus, directory: RunDirectory) -> str:
    if trainer.cur_step < trainer.max_steps:
        return (
            f"Stopped after {trainer.cur_step} of {trainer.max_steps} updates, and saved in "
            f"{directory.path}. --resume goes on from there."
        )
    return (
        f"Validation loss {trainer.states['metrics']['test']['loss']:.4f} after {trainer.cur_step} "
        f"updates; the text's unigram entropy is {corpus.unigram_entropy():.4f}. "
        f"Saved in {directory.path}."
    )
