"""Modules and operators, against what torch.profiler says of the same code."""

import json
from collections import Counter

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from gpuprof_nb._frameworks.torch import layout, sampling
from tests.frameworks.with_torch.common import (
    network,
    of_kind,
    outline,
    profiled,
    sampled,
    session,
    train,
    trainable,
)
from tests.helpers import here


def test_names_shapes_and_flops_are_those_that_pytorch_gives():
    model = nn.Sequential(nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), nn.Flatten(), nn.Linear(96, 5))
    given = torch.ones(2, 4, 8, 8)

    def step():
        model.zero_grad()
        torch.cat([model(given), torch.ones(1, 1, 1, 1, 1, 2, 5).view(2, 5)]).sum().backward()

    ours = of_kind(profiled(step), "operator")
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as theirs:
        step()
    with FlopCounterMode(display=False) as counter:
        model(given)
    shapes = [json.loads(one) if isinstance(one, str) else [] for one in ours["shapes"]]
    assert Counter(zip(ours["name"], map(str, shapes), strict=True)) == Counter(
        (event.name(), str(event.shapes())) for event in theirs.kineto_results.events()
    )
    assert (
        ours.query("name in ('aten::convolution', 'aten::addmm')")["flops"].sum() == counter.get_total_flops()
    )


def test_each_dtype_has_its_name():
    names = [
        "uint8",
        "int64",
        "float16",
        "float64",
        "complex64",
        "bool",
        "bfloat16",
        "float8_e4m3fn",
        "uint64",
    ]
    tensors = [torch.empty(1, dtype=getattr(torch, name)) for name in names]
    profile = profiled(lambda: [tensor.t() for tensor in tensors])
    assert profile.spans.query("name == 'aten::t'")["dtypes"].tolist() == names


def test_odd_tensors_are_only_looked_at():
    tensors = [torch.eye(2).to_sparse(), torch.ones(2, device="meta"), torch.ones([1] * 300)]
    tensors.append(torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(3, 2)], layout=torch.jagged))
    profile = profiled(lambda: [tensor.clone() for tensor in tensors])
    assert (profile.spans["name"] == "aten::clone").sum() >= 4


def test_an_operator_has_the_line_that_called_it_and_backward_work_its_forward_operator():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([nn.Linear(4, 4)])

        def forward(self, given):
            lines["aten::addmm"], given = here(), self.blocks[0](given)
            lines["aten::mul"], given = here(), given * given
            return given

    model, lines = Model(), {}
    profile = profiled(lambda: model(torch.ones(2, 4)).sum().backward())
    spans = profile.spans.set_index("id")
    for name, node in (("aten::addmm", "AddmmBackward0"), ("aten::mul", "MulBackward0")):
        links = spans[spans["name"].str.endswith(node)]["forward"]
        assert (len(links), links.nunique()) == (2, 1)
        assert spans.loc[links.iloc[0], ["name", "file", "line"]].tolist() == [name, __file__, lines[name]]
    chain, span = [], spans.query("name == 'aten::addmm'").iloc[0]
    while span["kind"] != "step":
        chain.append((span := spans.loc[span["parent"]])["name"])
    assert chain == ["aten::linear", "blocks.0", "", "forward", "train"]
    assert of_kind(profile, "module")["type"].tolist() == ["Model", "Linear"]


def test_a_sample_of_whole_steps_is_recorded():
    profile = profiled(train, *trainable(), 60)
    assert sampled(profile) == [0, 1, 3, 9, 27]
    assert set(of_kind(profile, "module")["name"].value_counts().loc[lambda calls: calls > 0]) == {5}
    assert (profile.spans["name"] == "aten::addmm").sum() == 10


def test_code_with_no_steps_has_its_operators():
    profile = profiled(lambda: [torch.ones(3, 4) @ torch.ones(4, 5) for _ in range(10)])
    assert profile.by_operator().set_index("operator").loc["aten::mm", ["calls", "flops"]].tolist() == [
        10,
        1200,
    ]


def test_too_many_operators_are_left_out_with_a_note_and_no_step_has_only_some(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_OPERATORS", 100)
    given, model = torch.ones(4), network().eval()
    with session() as endless:
        for _ in range(200):
            given.neg()
    with session() as uneven, torch.no_grad():
        for count in (0, 200, 0, 0):
            model(given)
            [given.neg() for _ in range(count)]
    assert (len(endless.profile.spans), sampled(uneven.profile)) == (100, [0, 3])
    assert all("at a stretch" in one.profile.notes[0] for one in (endless, uneven))


@pytest.mark.parametrize("field", ["_SCOPE", "_SEQUENCE", "_NUMEL"])
def test_a_pytorch_that_is_laid_out_otherwise_gets_a_note_and_keeps_its_steps(monkeypatch, field):
    layout.layout.cache_clear()
    monkeypatch.setattr(layout, field, getattr(layout, field) + 1)
    with session() as running:
        train(*trainable())
    assert (len(outline(running.profile)), sampled(running.profile)) == (5, [])
    assert not of_kind(running.profile, "module").empty
    assert f"PyTorch {torch.__version__} keeps them in a way that is not known" in running.profile.notes[0]


@pytest.mark.parametrize("name", ["_current_graph_task_id", "_dynamo"])
def test_a_pytorch_that_lacks_something_gets_a_note(monkeypatch, name):
    model = network().eval()
    expected = model(torch.ones(4))
    monkeypatch.delattr(torch._C, name)
    with session() as running:
        assert torch.equal(model(torch.ones(4)), expected)
    assert "not recorded: AttributeError" in running.profile.notes[0]
