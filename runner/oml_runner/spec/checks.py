"""Mistakes that span several keys, or that only show against the data."""

from collections.abc import Iterator, Mapping, Sequence

from oml_runner.kinds.configs import RunConfig
from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.section import Section
from oml_runner.spec import online, pretraining
from oml_runner.spec.datasets import SYMMETRIES, Images, Sine
from oml_runner.spec.mistakes import Mistake
from oml_runner.spec.sizes import check_sizes

_IMAGES_ONLY = {
    "model": ["outputs"],
    "pretrain": ["remember", "halves", "neighbours", "logit_scale", "cosine_head"],
    "evaluation": ["classes_per_task", "class_order", "replacement", "outputs"],
}


def check_config(config: RunConfig) -> Iterator[Mistake]:
    yield from list(_architecture(config)) or check_sizes(config)
    yield from _method(config)
    yield from check_protocol(config.evaluation, len(config.model.encoder))
    if isinstance(config.dataset, Sine):
        yield from _sine(config, config.dataset)


def _mistake(key: str, message: str) -> Mistake:
    return Mistake(tuple(key.split(".")), message)


def _architecture(config: RunConfig) -> Iterator[Mistake]:
    for name, layers in (("encoder", config.model.encoder), ("gate", config.model.gate)):
        shape = config.dataset.input_shape
        for position, layer in enumerate(layers):
            try:
                shape = layer.output_shape(shape)
            except ValueError as error:
                yield Mistake(("model", name, position), str(error))
                break


def _method(config: RunConfig) -> Iterator[Mistake]:
    method = config.pretrain
    if isinstance(method, pretraining.Trained):
        validation = method.validation
        if validation.keep_best and not validation.every:
            yield _mistake("pretrain.validation.keep_best", "needs validation.every above 0")
        if validation.train_samples % validation.batch_size:
            yield _mistake("pretrain.validation.batch_size", "must divide its train_samples")
    if isinstance(method, pretraining.Anml):
        if not config.model.gate:
            yield _mistake("pretrain.kind", "ANML needs model.gate, the gating network's layers")
        if any(layer.norm in ("batch", "standardise") for layer in config.model.encoder):
            yield _mistake("model.encoder", "ANML's inner loop can't use batch normalisation")
        if method.precision == "bf16" or method.compile:
            yield _mistake("pretrain.kind", "ANML's inner loop supports neither bf16 nor compile")
    if isinstance(method, pretraining.Oml | pretraining.Anml) and (
        method.shots % method.inner_batch_size
    ):
        yield _mistake("pretrain.inner_batch_size", f"must divide shots, which is {method.shots}")
    if isinstance(method, pretraining.Oml):
        if method.order == "shuffled" and method.tasks == 1:
            yield _mistake("pretrain.order", "has nothing to shuffle in one task. Raise tasks")
        if method.truncate and method.query_from == "both":
            yield _mistake("pretrain.truncate", 'must be 0 with query_from = "both"')
    if _one_sample_a_step(method) and any(
        layer.norm in ("batch", "standardise") for layer in config.model.encoder + config.model.gate
    ):
        key = "batch_size" if isinstance(method, pretraining.Supervised) else "shots"
        yield _mistake(f"pretrain.{key}", "batch normalisation needs more than one sample a step")
    if isinstance(method, pretraining.Episodic):
        if method.query_from == "trajectory" and method.queries > method.shots:
            yield _mistake("pretrain.queries", f"the trajectory has only {method.shots} shots")
        if method.tasks % method.neighbours:
            yield _mistake("pretrain.neighbours", f"must divide tasks, which is {method.tasks}")
        if method.neighbours > 1 and (method.halves or method.remember):
            yield _mistake("pretrain.neighbours", "must be 1 with halves or remember")
        if method.reset == "zero" and method.remember:
            yield _mistake("pretrain.remember", 'must be 0 with reset = "zero"')


def _one_sample_a_step(method: pretraining.Scratch | pretraining.Trained) -> bool:
    if isinstance(method, pretraining.Episodic):
        return (
            method.query_from == "trajectory" and method.tasks * method.shots + method.remember == 1
        )
    return isinstance(method, pretraining.Supervised) and method.batch_size == 1


def check_protocol(protocol: Evaluation, layers: int) -> Iterator[Mistake]:
    per_task = protocol.classes_per_task
    if isinstance(protocol.frozen_layers, int) and protocol.frozen_layers > layers:
        yield _mistake("evaluation.frozen_layers", f"the encoder has only {layers} layers")
    if any(count % per_task for count in protocol.learned):
        yield _mistake("evaluation.learned", f"must be multiples of classes_per_task, {per_task}")
    if (samples := protocol.train_samples * per_task) % protocol.batch_size:
        yield _mistake("evaluation.batch_size", f"must divide a task's {samples} training samples")
    if isinstance(protocol.outputs, int) and protocol.outputs < protocol.learned[-1]:
        yield _mistake("evaluation.outputs", f"is too few for {protocol.learned[-1]} classes")


def _sine(config: RunConfig, sine: Sine) -> Iterator[Mistake]:
    for table, names in _IMAGES_ONLY.items():
        section: Section = getattr(config, table)
        for name, field in type(section).model_fields.items():
            if name in names and getattr(section, name) != field.default:
                yield Mistake((table, name), "applies to images, not to sine")
    if isinstance(config.online, online.Prototypes):
        yield _mistake("online.kind", "prototypes need classes, and sine has none")
    method = config.pretrain
    lengths = {"evaluation.learned": (config.evaluation.learned[-1], sine.test_functions)}
    if isinstance(method, pretraining.Episodic):
        lengths["pretrain.tasks"] = (method.tasks, sine.train_functions)
        if method.reset == "rows":
            yield _mistake("pretrain.reset", 'sine has one output: use "output_layer" or "none"')
    if isinstance(method, pretraining.Trained) and method.validation.every:
        lengths["pretrain.validation.learned"] = (method.validation.learned, sine.test_functions)
    for key, (length, functions) in lengths.items():
        if length > functions:
            yield _mistake(key, f"asks for {length} functions, but the split has {functions}")
        elif length > sine.ids:
            yield _mistake(key, f"asks for {length} functions, but dataset.ids is {sine.ids}")


def check_against_data(
    config: RunConfig, class_sizes: Mapping[str, Sequence[int]]
) -> Iterator[Mistake]:
    """`class_sizes` gives, for each split, the number of images in each class."""
    assert isinstance(config.dataset, Images)
    protocol, method = config.evaluation, config.pretrain
    needs = (protocol.learned[-1], protocol.train_samples + protocol.test_samples)
    streams = [("evaluation", "test", *needs)]
    if protocol.tune_on == "validation":
        streams.append(("evaluation", "validation", *needs))
    if isinstance(method, pretraining.Trained) and (probe := method.validation).every:
        needs = (probe.learned, probe.train_samples + probe.test_samples)
        streams.append(("pretrain.validation", "validation", *needs))
    for table, split, classes, images in streams:
        sizes = class_sizes[split]
        if not sizes:
            fix = "Hold some out in [dataset], or set evaluation.tune_on"
            yield _mistake("dataset", f"has no {split} classes. {fix}")
        elif classes > len(sizes) * (SYMMETRIES if split == "validation" else 1):
            turned = ", even with their turns and mirror images" if split == "validation" else ""
            found = f"the {len(sizes)} {split} classes are too few{turned}"
            yield _mistake(f"{table}.learned", f"asks for {classes} classes, but {found}")
        elif images > min(sizes):
            found = f"the smallest {split} class has {min(sizes)}"
            yield _mistake(f"{table}.train_samples", f"needs {images} images in all, but {found}")
    yield from _training_data(config, config.dataset, class_sizes["train"])


def _training_data(config: RunConfig, dataset: Images, sizes: Sequence[int]) -> Iterator[Mistake]:
    method, classes = config.pretrain, len(sizes) * dataset.symmetries
    if not sizes:
        yield _mistake("dataset", "leaves no classes for pretraining")
        return
    if isinstance(config.model.outputs, int) and config.model.outputs < classes:
        yield _mistake("model.outputs", f"is too few for the {classes} training classes")
    if not isinstance(method, pretraining.Episodic):
        return
    smallest = min(sizes)
    if isinstance(dataset.images_per_class, int):
        smallest = min(smallest, dataset.images_per_class)
    images = method.shots + (0 if method.query_from == "trajectory" else method.queries)
    if images > smallest:
        found = f"the smallest training class gives {smallest}"
        yield _mistake("pretrain.shots", f"needs {images} images with the queries, but {found}")
    to_learn = len(sizes) // 2 * dataset.symmetries if method.halves else classes
    to_remember = classes - (to_learn if method.halves else method.tasks)
    if method.tasks > to_learn:
        yield _mistake("pretrain.tasks", f"there are only {to_learn} classes to draw from")
    elif method.remember > to_remember:
        yield _mistake("pretrain.remember", f"there are only {to_remember} other classes")
