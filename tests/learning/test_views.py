"""An encoder that joins the features of turned and mirrored images."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oml_runner.engine.starting_network import starting_network
from support.problems import finish, make_config, make_problem, make_training


def encoder_and_images(**model):
    config = make_config("images", model=model)
    problem = make_problem(config)
    network = starting_network(config.model, config.pretrain, problem, config.seed)
    return network.encoder.eval(), problem.training_inputs(5), config.features


@pytest.mark.parametrize("views", [4, 8])
def test_the_features_are_those_of_each_view_joined_and_then_scaled(views):
    single, images, width = encoder_and_images()
    joined, _, features = encoder_and_images(views=views, unit_length=True)
    turns = [np.rot90(images.numpy(), quarter, (2, 3)) for quarter in range(4)]
    copies = (turns + [turn[..., ::-1] for turn in turns])[:views]
    expected = torch.cat([single(torch.tensor(copy.copy())) for copy in copies], 1)
    assert_close(joined(images), F.normalize(expected))
    assert features == views * width


def test_pretraining_reaches_the_layers_through_the_views():
    method = {"kind": "pretraining", "steps": 2}
    training = make_training(make_config("images", pretrain=method, model={"views": 4}))
    before = [weight.clone() for weight in training.network.encoder.parameters()]
    after = finish(training).network.encoder.parameters()
    assert not any(map(torch.equal, before, after))


def test_inputs_that_are_no_images_have_no_views():
    (mistake,) = make_config("sine", model={"views": 4}).check_layers()
    assert mistake.key == ("model", "views")
    assert "needs square images" in mistake.message
