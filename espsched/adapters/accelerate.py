"""espsched inside Accelerate."""

from typing import Any, TypeVar

from espsched.adapters._common import count_real_updates, refuse_deepspeed_scheduler
from espsched.scheduler.driver import Driver
from espsched.utils.errors import ConfigError
from espsched.utils.extras import import_extra

import_extra("accelerate", "accelerate")

__all__ = ["prepare"]

Scheduler = TypeVar("Scheduler", bound=Driver)


def prepare(accelerator: Any, scheduler: Scheduler) -> Scheduler:
    """Stand in for `accelerator.prepare(scheduler)`, which steps it once for each process.

    Call the result's `step()` after every `optimizer.step()`: it moves on once for each real
    update. `accelerator.save_state` and `load_state` include it.
    """
    if not isinstance(scheduler, Driver):
        raise ConfigError(
            f"prepare() takes the result of espsched.build_scheduler, not "
            f"{type(scheduler).__name__}. Do not pass it to accelerator.prepare as well."
        )
    if not accelerator.step_scheduler_with_optimizer:
        raise ConfigError(
            "the Accelerator has step_scheduler_with_optimizer=False, but espsched steps once for "
            "each update. Leave that setting out; --ALIAS-interval 1ep changes the rate by epoch."
        )
    plugin = getattr(accelerator.state, "deepspeed_plugin", None)
    refuse_deepspeed_scheduler(plugin and plugin.deepspeed_config)
    count_real_updates(scheduler)
    accelerator.register_for_checkpointing(scheduler)
    return scheduler
