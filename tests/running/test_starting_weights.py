"""Weights load as scripts and torch's wrappers save them, and no code in them runs."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from oml_runner import InputError
from oml_runner.api.own_encoder import as_encoder
from oml_runner.run.worker.starting_weights import load_starting_weights
from oml_runner.study.storage.torch_files import texts_in


class Net(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.body, self.norm = nn.Linear(3, 4), nn.BatchNorm1d(4)

    def forward(self, inputs):
        return self.norm(self.body(inputs))


def renamed(net, old, new):
    return {key.replace(old, new, 1): value for key, value in net.state_dict().items()}


def checkpoint(net):
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(5, 3)).square().sum().backward()
    optimizer.step()
    return {"epoch": 3, "optimizer": optimizer.state_dict(), "model": renamed(net, "", "module.")}


FORMS = {
    "clean": lambda net: net.state_dict(),
    "parallel": lambda net: nn.DataParallel(net).state_dict(),
    "averaged": lambda net: AveragedModel(net).state_dict(),
    "compiled and parallel": lambda net: renamed(net, "", "_orig_mod.module."),
    "one part compiled": lambda net: renamed(net, "body.", "body._orig_mod."),
    "beside an optimiser": checkpoint,
    "in a tuple": lambda net: (net.state_dict(), 3),
    "twice": lambda net: {"best": net.state_dict(), "last": net.state_dict()},
    "in a larger model": lambda net: {
        "state_dict": nn.ModuleDict({"backbone": net, "head": nn.Linear(4, 2)}).state_dict()
    },
}


def loaded(folder, stored, **options):
    torch.save(stored, folder / "start.pt", **options)
    encoder, _ = as_encoder(Net(0))
    load_starting_weights(encoder, folder / "start.pt", "start.pt")
    return list(encoder.state_dict().values())


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_gives_the_saved_weights(form, as_zip, tmp_path):
    net = Net(1)
    found = loaded(tmp_path, FORMS[form](net), _use_new_zipfile_serialization=as_zip)
    torch.testing.assert_close(found, list(net.state_dict().values()), rtol=0, atol=0)


def test_other_objects_are_skipped_without_running_them(tmp_path):
    class Harmful:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    net, arguments = Net(1), argparse.Namespace(out=Path("runs"))
    beside = {"args": arguments, "best": np.float64(0.9), "curve": np.ones(3), "hook": Harmful()}
    found = loaded(tmp_path, {"net": net.state_dict()} | beside)
    torch.testing.assert_close(found, list(net.state_dict().values()))
    with pytest.raises(InputError, match="objects that only their own code could read"):
        loaded(tmp_path, beside | {"args": Harmful()}, _use_new_zipfile_serialization=False)
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"model": Net(1).state_dict(), "ema": Net(2).state_dict()}, "both 'ema' and 'model'"),
        ({"model": renamed(Net(1), "body.bias", "body.shift")}, r"body\.bias is absent there"),
        (Net(1).state_dict() | {"head.bias": torch.ones(2)}, r"head\.bias is .* absent here"),
        (Net(1), "holds no state_dict"),
    ],
)
def test_what_would_be_a_guess_is_refused(stored, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, stored)


def test_planning_takes_the_older_format(project):
    project.text += "[pretrain.loaded]\nkind = 'scratch'\nstart_from = 'start.pt'"
    file = project.spec.with_name("start.pt")
    torch.save(Net(1).state_dict(), file, _use_new_zipfile_serialization=False)
    assert project.plan().units[1].pretraining.start_file
    assert "body.weight" in texts_in(file)
