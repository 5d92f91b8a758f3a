"""What a DeepSpeed config takes out of the plan's hands, in any host that starts DeepSpeed."""

from collections.abc import Mapping
from typing import Any

from espsched.utils.errors import ConfigError

Config = Mapping[str, Any]


def config_of(accelerator: Any) -> dict[str, Any]:
    """Return the config that Accelerate will start DeepSpeed with, or else an empty one."""
    plugin = getattr(accelerator.state, "deepspeed_plugin", None)
    return plugin.deepspeed_config if plugin else {}


def refuse_own_scheduler(config: Config | None) -> None:
    if config and "scheduler" in config:
        raise ConfigError(
            "the DeepSpeed config has a scheduler of its own, and only one of the two can set "
            'the rate. Remove its "scheduler" section.'
        )


def replaces_optimizer(config: Config) -> bool:
    """Whether Accelerate will put DeepSpeed's CPU Adam in the place of any optimizer."""
    offload = config.get("zero_optimization", {}).get("offload_optimizer") or {}
    is_forced = config.get("zero_force_ds_cpu_optimizer", True)
    return bool(offload.get("device", "none") != "none" and is_forced)


def replaced_optimizer_error(consequence: str) -> ConfigError:
    return ConfigError(
        "to offload the optimizer, Accelerate replaces it by DeepSpeed's CPU Adam, so "
        f'{consequence}. Set "zero_force_ds_cpu_optimizer": false in the DeepSpeed config.'
    )
