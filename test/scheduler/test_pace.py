"""A loop that does not step the scheduler once for each update."""

import pytest
from plans import built, sgd, used
from torch.optim import lr_scheduler

import espsched

pytestmark = pytest.mark.filterwarnings("error::espsched.ScheduleWarning")
LINEAR = "--optim-scheduler linear --max-steps 1000"


def loop(scheduler, rounds, updates=1, calls=1):
    for _ in range(rounds):
        for _ in range(updates):
            scheduler.optimizer.step()
        for _ in range(calls):
            scheduler.step()


@pytest.mark.parametrize("flags", [LINEAR, "--optim sgd --optim-scheduler noam+plateau"])
@pytest.mark.parametrize(
    ("updates", "calls", "message"),
    [
        (30, 0, "100 updates in a row"),
        (391, 1, "100 updates in a row"),
        (12, 1, "12 updates in a row.*not once an epoch"),
        (1, 4, "called 4 times for each"),
    ],
)
def test_a_wrong_pace_warns_once(flags, updates, calls, message):
    with pytest.warns(espsched.ScheduleWarning, match=message) as caught:
        loop(built(flags)[2], 8, updates, calls)
    assert len(caught) == 1


def test_a_resumed_run_is_watched_too():
    first, again = (espsched.build_scheduler(sgd(1.0), LINEAR) for _ in range(2))
    first.step(500)
    again.load_state_dict(first.state_dict())
    with pytest.warns(espsched.ScheduleWarning, match="called 2 times"):
        loop(again, 4, calls=2)


def test_a_critic_that_makes_five_updates_a_round_does_not_warn():
    scheduler = espsched.build_scheduler(sgd(1.0), LINEAR)
    loop(scheduler, 50, updates=5)
    assert scheduler.get_last_lr() == [0.95]


def test_a_few_skipped_updates_do_not_warn():
    scheduler = espsched.build_scheduler(sgd(1.0), LINEAR)
    for calls in (3, 2, 1, 2, 2, 2, 2):
        loop(scheduler, 1, calls=calls)
    assert scheduler.last_epoch == 14


def test_a_loop_that_states_the_update_counts_in_its_own_way():
    scheduler = espsched.build_scheduler(sgd(1.0), LINEAR)
    for epoch in range(4):
        scheduler.step(epoch * 200)
        loop(scheduler, 1, updates=200, calls=0)
    assert scheduler.get_last_lr() == [0.4]


@pytest.mark.parametrize("alias", ["none", "plateau"])
def test_a_plan_that_does_not_move_with_the_updates_needs_no_step(alias):
    scheduler = espsched.build_scheduler(sgd(1.0), f"--optim-scheduler {alias}")
    loop(scheduler, 1, updates=200, calls=0)
    assert scheduler.get_last_lr() == [1]


def test_a_scheduler_that_waits_for_its_turn_does_not_warn():
    optimizer = sgd(1.0)
    first = lr_scheduler.ConstantLR(optimizer, 0.5, total_iters=150)
    second = espsched.build_scheduler(optimizer, LINEAR)
    both = lr_scheduler.SequentialLR(optimizer, [first, second], [150])
    assert used(both, 152)[149:] == [0.5, 1, 0.999]


def test_optimizers_may_take_turns_under_one_scheduler():
    critic, generator = sgd(1.0), sgd(1.0)
    scheduler = espsched.build_scheduler([critic, generator], LINEAR)
    for turn in range(50):
        critic.step()
        if turn % 5 == 0:
            generator.step()
        scheduler.step()
    assert scheduler.get_last_lr() == [0.95, 0.95]
