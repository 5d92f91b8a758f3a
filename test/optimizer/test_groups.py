import pytest
import torch
from plans import Model, built, exactly, refused
from rich.console import Console

import espsched
from espsched.preview.groups import group_table


def by_parameter(model, flags, *keys):
    groups = espsched.build_optimizer(model, flags).param_groups
    rows = [(p, tuple(group[key] for key in keys)) for group in groups for p in group["params"]]
    assert len({id(p) for p, _ in rows}) == len(rows)
    return {name: row for name, own in model.named_parameters() for p, row in rows if p is own}


@pytest.mark.parametrize(
    ("no_decay", "decayed"),
    [
        ("auto", {"enc.0.weight", "enc.1.weight", "head.weight"}),
        ("auto,enc.*", {"head.weight"}),
        ("enc.*,*.bias", {"norm.weight", "head.weight"}),
    ],
)
def test_no_decay(no_decay, decayed):
    decays = by_parameter(Model(), f"--weight-decay 0.1 --no-decay {no_decay}", "weight_decay")
    assert {name for name, row in decays.items() if row == (0.1,)} == decayed
    assert set(decays.values()) == {(0.1,), (0,)}


def test_groups_have_their_own_bases_and_the_first_match_wins():
    flags = (
        "--lr 1 --weight-decay 0.5 --group top=enc.1.*,head.weight --group rest=enc.* "
        "--top-lr 4 --rest-lr 0.25x --rest-weight-decay 2x"
    )
    rows = by_parameter(Model(), flags, "name", "lr", "weight_decay")
    assert rows["head.weight"] == rows["enc.1.weight"] == ("top", 4, 0.5)
    assert (rows["enc.0.weight"], rows["enc.0.bias"]) == (("rest", 0.25, 1), ("rest", 0.25, 0))
    assert built(flags)[1].param_groups[0]["name"] == rows["head.bias"][0] == "default"


def test_a_level_is_divided_by_the_keys_own_flag():
    flags = "--lr 1 --group enc=enc.* --enc-lr 4 --optim-scheduler linear --linear-end 0.5"
    _, _, scheduler = built(flags, max_steps=2)
    scheduler.step(2)
    assert scheduler.get_last_lr() == [0.5, 0.5, 2, 2]


def test_tied_frozen_and_wrapped_parameters():
    model = Model()
    model.enc[1].weight = model.enc[0].weight
    model.norm.requires_grad_(False)
    rows = by_parameter(torch.nn.DataParallel(model), "--group tied=enc.1.weight", "name")
    assert rows["module.enc.0.weight"] == ("tied",) and "module.norm.weight" not in rows


def test_layer_decay_counts_blocks_from_the_top():
    model = torch.nn.ModuleDict(
        {
            "embed": torch.nn.Embedding(2, 2),
            "blocks": torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(2)),
            "head": torch.nn.Sequential(
                torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2)
            ),
        }
    )
    rates = by_parameter(model, "--lr 1 --layer-decay 0.5", "lr")
    names = ["embed.weight", "blocks.0.bias", "blocks.1.weight", "head.0.weight", "head.2.bias"]
    assert [rates[name][0] for name in names] == [0.125, 0.25, 0.5, 1, 1]
    assert espsched.build_optimizer(model, "--lr 1 --layer-decay 0.5").param_groups[0]["lr"] == 1
    with refused("--layer-decay", "numbered blocks"):
        espsched.build_optimizer(torch.nn.Linear(1, 1), "--layer-decay 0.5")


def test_a_frozen_group_does_not_move_and_then_does():
    model, optimizer, scheduler = built(
        "--weight-decay 0.1 --group enc=enc.* --schedulers enc.lr=freeze,constant "
        "--enc-lr-freeze-length 2"
    )
    moved = []
    for _ in range(3):
        model().backward()
        optimizer.step()
        scheduler.step()
        moved.append(not torch.equal(model.enc[0].weight, Model().enc[0].weight))
    assert moved == [False, False, True]
    assert scheduler.get_last_values() == exactly({"lr": 1e-3, "enc.lr": 1e-3})


@pytest.mark.parametrize(
    "case",
    [
        ("--group a=encoder.*", "encoder.*", "enc.0.weight"),
        ("--group b=*.bias --b-weight-decay 0.1", "--b-weight-decay has no effect", "--no-decay"),
        ("--no-decay bias", "--no-decay", "head.bias"),
        ("--group a=enc.* --group b=enc.0.*", "--group b is empty"),
        ("--group a=enc.* --a-weight-decay 2x", "--a-weight-decay", "no effect"),
        ("--group a=* --schedulers a.lr=noam --optim-scheduler noam", "of its own"),
    ],
    ids=lambda case: case[0],
)
def test_mistakes(case):
    with refused(*case[1:]):
        built(case[0])


def test_the_table_shows_parameters_bases_and_schedules():
    _, _, scheduler = built("--group enc=enc.* --enc-lr 0.1x --schedulers enc.lr=noam")
    console = Console(width=100)
    with console.capture() as capture:
        console.print(group_table(scheduler))
    assert "enc 18 0.0001 0 lr=noam" in " ".join(capture.get().split())
