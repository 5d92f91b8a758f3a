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
        (60, 0, "500 updates in a row"),
        (7, 1, "one update in an epoch of 7"),
        (1, 4, "called 4 times for each"),
    ],
)
def test_a_wrong_pace_warns_once(flags, updates, calls, message):
    with pytest.warns(espsched.ScheduleWarning, match=message) as caught:
        loop(built(flags, steps_per_epoch=7)[2], 20, updates, calls)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_step_that_is_given_the_epoch_warns():
    scheduler = espsched.build_scheduler(sgd(1.0), LINEAR, steps_per_epoch=50)
    with pytest.warns(espsched.ScheduleWarning, match="one update in an epoch of 50"):
        for epoch in range(2):
            scheduler.step(epoch)
            loop(scheduler, 1, updates=50, calls=0)


def test_a_short_last_batch_or_an_overflow_does_not_hide_a_step_for_each_batch():
    scheduler = espsched.build_scheduler(sgd(1.0), LINEAR)
    with pytest.warns(espsched.ScheduleWarning, match="called 4 times"):
        for calls in (4, 8, 4, 1, 4, 4, 4, 1, 4):
            loop(scheduler, 1, calls=calls)


@pytest.mark.parametrize("by_jump", [True, False])
def test_a_resumed_run_is_watched_too(by_jump):
    first, again = (espsched.build_scheduler(sgd(1.0), LINEAR) for _ in range(2))
    first.step(500)
    again.step(500) if by_jump else again.load_state_dict(first.state_dict())
    with pytest.warns(espsched.ScheduleWarning, match="called 2 times"):
        loop(again, 10, calls=2)


@pytest.mark.parametrize(("updates", "rounds"), [(5, 1000), (320, 1000), (600, 100)])
def test_a_loop_may_count_a_round_of_updates_as_one(updates, rounds):
    scheduler = espsched.build_scheduler(sgd(1.0), f"{LINEAR} --max-steps {rounds}")
    loop(scheduler, 10, updates)
    assert scheduler.get_last_lr() == [1 - 10 / rounds]


def test_a_few_skipped_updates_do_not_warn():
    scheduler = espsched.build_scheduler(sgd(1.0), LINEAR)
    for calls in (3, 2, 2, 2, 1, 1, 1, 1, 1, 1):
        loop(scheduler, 1, calls=calls)
    assert scheduler.last_epoch == 15


def test_a_loop_may_state_the_update_now_and_then():
    scheduler = espsched.build_scheduler(sgd(1.0), f"{LINEAR} --max-steps 10k", steps_per_epoch=500)
    for epoch in range(10):
        scheduler.step(epoch * 500)
        loop(scheduler, 1, updates=500, calls=0)
    assert scheduler.get_last_lr() == [0.55]


def test_tokens_may_be_counted_batch_by_batch():
    flags = f"{LINEAR} --max-steps 10ktok --tokens-per-step 100"
    scheduler = espsched.build_scheduler(sgd(1.0), flags)
    for _ in range(50):
        scheduler.optimizer.step()
        for _ in range(4):
            scheduler.step(tokens=25)
    assert scheduler.get_last_lr() == [0.5]


@pytest.mark.parametrize("alias", ["none", "plateau", "constant --constant-warmup 3"])
def test_a_plan_that_no_longer_moves_needs_no_step(alias):
    scheduler = espsched.build_scheduler(sgd(1.0), f"--optim-scheduler {alias}")
    loop(scheduler, 3)
    loop(scheduler, 1, updates=1000, calls=0)
    assert scheduler.get_last_lr() == [1]


def test_a_scheduler_that_waits_for_its_turn_does_not_warn():
    optimizer = sgd(1.0)
    first = lr_scheduler.ConstantLR(optimizer, 0.5, total_iters=600)
    second = espsched.build_scheduler(optimizer, LINEAR)
    both = lr_scheduler.SequentialLR(optimizer, [first, second], [600])
    assert used(both, 602)[599:] == [0.5, 1, 0.999]


def test_optimizers_may_take_turns_under_one_scheduler():
    critic, generator = sgd(1.0), sgd(1.0)
    scheduler = espsched.build_scheduler([critic, generator], LINEAR)
    for turn in range(50):
        critic.step()
        if turn % 5 == 0:
            generator.step()
        scheduler.step()
    assert scheduler.get_last_lr() == [0.95, 0.95]
