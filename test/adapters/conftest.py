import pytest
from adapters.toys import recorded_rates

collect_ignore = ["isolated"]  # test_isolated_hosts.py runs those.


@pytest.fixture
def rates():
    with recorded_rates() as recorded:
        yield recorded


@pytest.fixture
def fresh_accelerate():
    """Accelerate keeps its settings in state that the whole process shares."""
    from accelerate.state import AcceleratorState, GradientState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
