"""A small training loop for any model and data. Whatever is optional is a hook."""

from espsched.trainer.checkpoint import load_checkpoint
from espsched.trainer.distributed import process_group
from espsched.trainer.hooks.base import HOOKS, BaseHook
from espsched.trainer.hooks.checkpoint import CheckpointHook
from espsched.trainer.hooks.log import LogHook
from espsched.trainer.hooks.lr_scheduler import LRSchedulerHook
from espsched.trainer.hooks.progress import ProgressHook
from espsched.trainer.hooks.stop import StopHook
from espsched.trainer.hooks.tensorboard import TensorboardHook
from espsched.trainer.hooks.validation import ValidationHook
from espsched.trainer.trainer import Trainer

__all__ = [
    "HOOKS",
    "BaseHook",
    "CheckpointHook",
    "LRSchedulerHook",
    "LogHook",
    "ProgressHook",
    "StopHook",
    "TensorboardHook",
    "Trainer",
    "ValidationHook",
    "load_checkpoint",
    "process_group",
]
