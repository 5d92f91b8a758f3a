import pytest
from plans import refused

import espsched
from espsched.utils.units import Run, Units, to_updates

RUN = Run(max_steps=100, steps_per_epoch=3, tokens_per_step=4096)


@pytest.mark.parametrize(
    ("text", "updates"),
    [
        *((text, 25000) for text in ("25000", "25k", "25K", "2.5e4", "25_000", "25000.0")),
        ("010", 10),
        ("1.5M", 1_500_000),
        ("29%", 29),
        ("14.5%", 15),
        ("0.5 %", 1),
        ("2.5ep", 8),
        ("500Mtok", 122070),
        ("10Btok", 2441406),
        ("2048tok", 1),
    ],
)
def test_durations(text, updates):
    assert to_updates(espsched.duration(text), RUN) == updates


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("0.1", "write 10%"),
        ("2.5", "2.5ep"),
        ("-1", "0 or more"),
        ("25,000", "comma"),
        ("1e99", "too large"),
        *((text, "not a duration") for text in ("nan", "inf", "", "k", "3 days", "1e999999999")),
    ],
)
def test_bad_durations(text, hint):
    with refused(hint):
        espsched.duration(text)


@pytest.mark.parametrize(
    ("text", "flag"),
    [("10%", "--max-steps"), ("1ep", "--steps-per-epoch"), ("1Mtok", "--tokens-per-step")],
)
def test_a_unit_that_cannot_be_resolved_names_the_missing_flag(text, flag):
    with refused(flag):
        to_updates(text, Run())


@pytest.mark.parametrize("size", [0, -1, 2.5, float("inf")])
def test_a_run_has_whole_positive_sizes(size):
    with refused("--steps-per-epoch"):
        Run(steps_per_epoch=size)


def test_levels():
    assert Units("lr", base=0.5).scale(espsched.level("0.125")) == 0.25
    assert Units("lr").scale(espsched.level("2X")) == 2
    assert Units("lr", in_product=True).scale(espsched.level(0)) == 0
    assert Units("weight_decay", base=0.1).scale(espsched.level("0.4")) == 4
    for bad in ("-1x", "nan", "x", "10%"):
        with refused():
            espsched.level(bad)
