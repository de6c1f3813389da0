"""Build the network that a pretraining starts from."""

from oml_runner.core.seeds import seeded_globals
from oml_runner.datasets.problem import Problem
from oml_runner.layers.model import Model, build_encoder
from oml_runner.methods import Method
from oml_runner.methods.trained import TrainedMethod
from oml_runner.nn.network import Network
from oml_runner.nn.online_layers import is_dense


def starting_network(model: Model, method: Method, problem: Problem, seed: int) -> Network:
    outputs = problem.pretraining_outputs(model.outputs, per_function=method.output_per_function)
    if isinstance(method, TrainedMethod) and problem.has_classes:
        outputs = method.head_outputs(outputs)
    widths = [model.features(problem.input_spec), *model.head_widths, outputs]
    encoder = build_encoder(model, problem.input_spec, seed)
    network = Network(encoder, widths, model.init, seed, has_classes=problem.has_classes)
    if isinstance(method, TrainedMethod):
        with seeded_globals(seed, "weights", "method"):
            method.prepare(network)
            method.after_prepare(network)
    if is_dense(network.head):  # The method may have put in one of other widths.
        network.widths[1:] = [len(bias) for bias in list(network.head.parameters())[1::2]]
    return network.to(problem.device)
