import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from espsched.scheduler import registry

os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    phases=[Phase.explicit, Phase.generate],  # Shrinking a plan that trains takes minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def forget_classes_defined_by_the_test():
    before = [(table, dict(table)) for table in (registry.SCHEDULER_DICT, registry._classes)]
    yield
    for table, content in before:
        table.clear()
        table.update(content)
