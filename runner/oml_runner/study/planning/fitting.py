"""Fit a run's defaults to a data set's classes, and refuse what the data can't supply."""

from collections.abc import Iterator

from oml_runner.core.mistakes import Mistake
from oml_runner.datasets.base import Dataset
from oml_runner.io.dataset_info import DatasetInfo
from oml_runner.scenarios.protocol import StreamDemand, StreamSupply
from oml_runner.study.configs import RunConfig


def fitted_to_data(run: RunConfig, info: DatasetInfo) -> RunConfig:
    """Return the run with the defaults that depend on the classes of `run.dataset`."""
    if not (sizes := info.class_sizes):
        return run
    method, protocol = run.pretrain, run.evaluation
    if sizes["train"]:
        method = method.fitted_to(run.dataset.training_pool(sizes["train"]))
    if protocol.dataset is None:
        if run.smoke:
            protocol = protocol.with_few_samples(_supply(run.dataset, info, "validation"))
        protocol = protocol.fitted_to(_supply(run.dataset, info))
    return run.model_copy(update={"pretrain": method, "evaluation": protocol})


def _supply(dataset: Dataset, info: DatasetInfo, *also: str) -> StreamSupply:
    sizes, splits = info.class_sizes, ("test", *also)
    return StreamSupply(
        [size for split in splits for size in sizes[split]],
        [size for split in splits for size in info.training_sizes.get(split, ())],
        len(sizes["validation"]) * dataset.validation_symmetries,
        is_whole=not (sizes["train"] or sizes["validation"]),
        input_shape=dataset.input_spec.shape,
    )


def check_data(run: RunConfig, info: DatasetInfo) -> Iterator[Mistake]:
    """Yield what the fitted run asks for that `run.dataset` doesn't have."""
    if not info.class_sizes:
        return
    dataset, sizes = run.dataset, info.class_sizes["train"]
    for demand in run.stream_demands():
        yield from _check_classes(dataset, info, demand)
    if run.evaluation.dataset is None:
        yield from run.evaluation.check_against(_supply(dataset, info))
    if not sizes:
        if run.pretrain.needs_data:
            yield Mistake.at("dataset", "leaves no classes for pretraining")
        return
    pool = dataset.training_pool(sizes)
    if pool.smallest_class == min(sizes):
        pool = pool._replace(smallest_name=info.smallest_class("train"))
    classes = pool.real_classes * pool.symmetries
    if isinstance(run.model.outputs, int) and run.model.outputs < classes:
        yield Mistake.at("model.outputs", f"is too few for the {classes} training classes")
    yield from run.pretrain.check_pool(pool, dataset.samples_noun)


def _check_classes(dataset: Dataset, info: DatasetInfo, demand: StreamDemand) -> Iterator[Mistake]:
    one, many = ("class", "classes") if dataset.has_classes else ("function", "functions")
    table, split, classes, *amounts = demand
    train, test = (1 if amount == "all" else amount for amount in amounts)
    sizes, noun = info.class_sizes[split], dataset.samples_noun
    symmetries = dataset.validation_symmetries if split == "validation" else 1
    if not sizes:
        fix = "Hold some out in [dataset], or set evaluation.tune_on"
        yield Mistake.at("dataset", f"has no {split} {many}. {fix}")
    elif classes > len(sizes) * symmetries:
        turned = ", even with their turns and mirror images" if symmetries > 1 else ""
        found = f"the {len(sizes)} {split} {many} are too few{turned}"
        yield Mistake.at(f"{table}.learned", f"asks for {classes} {many}, but {found}")
    elif train + test > min(sizes):
        found = f"the smallest {split} {one} has {min(sizes)}: {info.smallest_class(split)!r}"
        needs = f"needs {train + test} {noun} in all"
        yield Mistake.at(f"{table}.train_samples", f"{needs}, but {found}")
    elif training := info.training_sizes.get(split):
        others = [size - own for size, own in zip(sizes, training, strict=True)]
        parts = ("train", "training", train, training), ("test", "test", test, others)
        for key, part, needed, counts in parts:
            size, name = min(zip(counts, info.class_names[split], strict=True))
            if needed > size:
                found = f"the {split} class {name!r} has {size} official {part} {noun}"
                yield Mistake.at(f"{table}.{key}_samples", f"asks for {needed}, but {found}")
