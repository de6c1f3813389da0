"""The resolved settings of one pretraining and of one evaluation, and their checks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator

from oml_runner.core.errors import InputError, OwnCodeError
from oml_runner.core.kind import Facts
from oml_runner.core.mistakes import Mistake
from oml_runner.core.registry import Registry
from oml_runner.core.settings import STORED, ClassesOnly, Settings
from oml_runner.datasets import DATASETS, AnyDataset
from oml_runner.datasets.base import Dataset
from oml_runner.io.arrays import problem_named
from oml_runner.layers.backbone import Backbone
from oml_runner.layers.base import Layer, LayerSummary, summaries
from oml_runner.layers.model import Model
from oml_runner.learners import AnyLearner
from oml_runner.learners.base import Learner
from oml_runner.methods import Method
from oml_runner.methods.scratch import Scratch
from oml_runner.methods.trained import TrainedMethod
from oml_runner.metrics.base import Metric
from oml_runner.scenarios.base import Scenario
from oml_runner.scenarios.protocol import Evaluation, StreamDemand

METHODS = Registry(
    TrainedMethod,
    "a subclass of a method of oml_runner, such as Oml, BatchMethod or EpisodicMethod",
)
Checked = Dataset | Layer | Method | Scenario | Metric | Learner


class PretrainingConfig(Settings):
    """Everything that decides a representation."""

    dataset: AnyDataset
    model: Model
    pretrain: Annotated[Method, METHODS]
    seed: int = 0
    smoke: bool = False

    @property
    def encoder_layers(self) -> list[LayerSummary]:
        return list(summaries(self.model.encoder, self.dataset.input_spec))

    @property
    def gate_layers(self) -> list[LayerSummary]:
        return list(summaries(self.model.gate, self.dataset.input_spec))

    @property
    def features(self) -> int:
        return self.model.features(self.dataset.input_spec)

    @field_validator("pretrain")
    @classmethod
    def _resolve_method(cls, method: Method, info: ValidationInfo) -> Method:
        """Fill in the defaults that depend on other keys. A stored config has all its values."""
        tables = info.data
        if info.context == STORED or not {"dataset", "model"} <= tables.keys():
            return method
        dataset = tables["dataset"]
        with suppress(InputError):  # `RunConfig.check` reports it at its key.
            method = method.suited_to(dataset, tables["model"])
        return method.fitted_to(pool) if (pool := dataset.stated_pool) else method

    @field_validator("model")
    @classmethod
    def _settle_normalisation(cls, model: Model, info: ValidationInfo) -> Model:
        """Let a backbone that reads the images normalise them, unless the data set does."""
        for name in ("encoder", "gate"):
            layers = getattr(model, name)
            if layers and isinstance(layers[0], Backbone) and "dataset" in info.data:
                first = layers[0].reading(info.data["dataset"].input_settings)
                model = model.model_copy(update={name: [first, *layers[1:]]})
        return model


class RunConfig(PretrainingConfig):
    """Everything that decides an evaluation of that representation."""

    online: AnyLearner
    evaluation: Evaluation = Field(default={})  # type: ignore[assignment]

    @property
    def stream_outputs(self) -> int:
        """The number of outputs in the longest stream."""
        longest = self.evaluation.learned[-1]
        return self.evaluation.stream_outputs(longest, self.dataset.target_size)

    @property
    def facts(self) -> Facts:
        return Facts(
            input_shape=self.dataset.input_spec.shape,
            features=self.features,
            outputs=self.stream_outputs,
            has_classes=self.dataset.has_classes,
            has_batch_norm=any(s.batch_norm for s in self.encoder_layers + self.gate_layers),
            has_gate=bool(self.model.gate),
            batch_size=self.evaluation.batch_size,
        )

    def stream_demands(self) -> list[StreamDemand]:
        """Return the largest streams that are drawn from `dataset`."""
        of_evaluation = () if self.evaluation.dataset else self.evaluation.stream_demands()
        return [*of_evaluation, *self.pretrain.stream_demands()]

    def on_stream_data(self) -> Self | None:
        """Return the run with `evaluation.dataset` as its only data set, and no pretraining."""
        if self.evaluation.dataset is None:
            return None
        return self.model_copy(
            update={
                "dataset": self.evaluation.dataset,
                "model": self.model.model_copy(update={"outputs": "classes"}),
                "pretrain": Scratch(kind="scratch"),
                "evaluation": self.evaluation.model_copy(update={"dataset": None}),
            }
        )

    def for_smoke_test(self) -> Self:
        """Cut the budgets. The network, the data and the code path stay."""
        cuts = {n: getattr(self, n).for_smoke_test() for n in ("pretrain", "online", "evaluation")}
        return self.model_copy(update=cuts | {"smoke": True})

    def check_layers(self) -> Iterator[Mistake]:
        """Yield why the layers can't take the inputs. Every other check counts on them."""
        try:
            inputs = self.dataset.input_spec
        except OwnCodeError as error:
            yield Mistake.at("dataset.kind", str(error))
        else:
            yield from self.model.check(inputs)

    def check(self) -> Iterator[Mistake]:
        """Yield what doesn't fit together. What needs a data set's files is left for planning."""
        yield from self.evaluation.check(len(self.model.encoder))
        if not self.dataset.has_classes:
            yield from self._keys_for_classes()
        yield from self._layers_that_cannot_learn()
        yield from self._check_protocol()
        yield from self.online.check_protocol(self.evaluation)
        yield from self._check_lengths()
        facts, others = self.facts, (kind for kind in self.kinds if kind is not self.online)
        mistakes = [mistake for kind in others for mistake in _mistakes_of(kind, facts)]
        yield from mistakes or (() if self.learner_awaits_data else self.check_learner())
        if streams := self.on_stream_data():
            yield from map(about_stream_data, self._check_stream_data(streams))

    @property
    def learner_awaits_data(self) -> bool:
        """Whether a user's learner can't be tried out before the data has settled its outputs."""
        protocol = self.evaluation
        is_settled = protocol.is_chosen("learned") and not protocol.scenario.counts_tasks
        return bool(self.online.definition) and not is_settled

    def check_learner(self) -> Iterable[Mistake]:
        facts = self.facts
        return _mistakes_of(self.online, facts) or self.pretrain.check_online(self.online, facts)

    def _check_protocol(self) -> Iterator[Mistake]:
        protocol, streamed = self.evaluation, self.evaluation.dataset or self.dataset
        if protocol.reset == "network" and (self.pretrain.needs_data or self.pretrain.start_from):
            yield Mistake.at("evaluation.reset", '"network" would discard what was pretrained')
        if protocol.augment and not streamed.augments:
            why = "the streams' data set has no jitter, flip or crop_padding"
            yield Mistake.at("evaluation.augment", why)
        if not protocol.tuning_streams and (len(self.online.candidates()) > 1 or protocol.widen):
            why = f"must be 1 or more, because {self.online.title} has candidates to choose from"
            yield Mistake.at("evaluation.tuning_streams", why)
        for key in ("train_samples", "test_samples") if streamed.stated_pool else ():
            if getattr(protocol, key) == "all":
                yield Mistake(
                    ("evaluation", key), f"{streamed.kind} has endless samples. Give a number"
                )

    def _check_lengths(self) -> Iterator[Mistake]:
        asked = {f"{d.table}.learned": (d.split, d.classes) for d in self.stream_demands()}
        asked["pretrain.tasks"] = ("train", self.pretrain.distinct_tasks)
        for key, (split, length) in asked.items():
            if message := self.dataset.check_length(split, length):
                yield Mistake.at(key, message)

    def _check_stream_data(self, streams: Self) -> Iterator[Mistake]:
        def described(run: Self) -> str:
            problem = problem_named(run.dataset.target_size)
            return f"{problem} with inputs of shape {list(run.dataset.input_spec.shape)}"

        try:
            if described(streams) != described(self):
                message = f"has {described(streams)}, but pretraining has {described(self)}"
                yield Mistake.at("dataset", message)
            first, scaling = self.model.encoder[0], streams.dataset.input_settings
            if isinstance(first, Backbone) and first.normalize is True:
                for key in ("mean", "std"):
                    if scaling.get(key) and not self.dataset.input_settings.get(key):
                        why = "the backbone already normalises the images. Set it in both data sets"
                        yield Mistake(("dataset", key), f"{why}, or in neither")
            yield from streams.dataset.check(streams.facts)
            yield from streams._check_lengths()
        except OwnCodeError as error:
            yield Mistake.at("dataset.kind", str(error))

    @property
    def layers(self) -> list[Layer]:
        return [*self.model.encoder, *self.model.gate]

    @property
    def kinds(self) -> list[Checked]:
        of_streams: list[Checked] = [self.evaluation.scenario, *self.evaluation.metrics]
        return [self.dataset, *self.layers, self.pretrain, *of_streams, self.online]

    def _layers_that_cannot_learn(self) -> Iterator[Mistake]:
        frozen, layers = self.evaluation.frozen_layers, len(self.model.encoder)
        if frozen == "encoder" or frozen >= layers:
            return
        if not self.online.adapts_encoder:
            why = f"{self.online.title} trains no layer of the encoder"
            fix = 'Give its online arm evaluation.frozen_layers = "encoder"'
        elif frozen < self.model.fixed_layers:
            why = f"layer {self.model.fixed_layers} is a frozen backbone"
            fix = "Raise it, or give the backbone frozen = false"
        else:
            return
        yield Mistake.at("evaluation.frozen_layers", f"is {frozen} of {layers}, but {why}. {fix}")

    def _keys_for_classes(self) -> Iterator[Mistake]:
        message = "applies to images and other classes, not to regression"
        for table in ("model", "pretrain", "online", "evaluation"):
            settings: Settings = getattr(self, table)
            for name, field in type(settings).model_fields.items():
                if ClassesOnly in field.metadata and getattr(settings, name) != field.default:
                    yield Mistake((table, name), message)

    @field_validator("evaluation", mode="before")
    @classmethod
    def _resolve_protocol(cls, given: Any, info: ValidationInfo) -> Any:
        """Fill in the defaults that depend on the other tables, as far as those are valid."""
        if not isinstance(given, dict) or info.context == STORED:
            return given
        tables = info.data
        protocol: dict[str, object] = {}
        with suppress(InputError):
            is_regression = "dataset" in tables and not tables["dataset"].has_classes
            if is_regression and "pretrain" in tables and tables["pretrain"].trains_one_head:
                protocol["reset"] = "none"
        other = given.get("dataset")
        streamed = tables.get("dataset")
        if isinstance(other, dict):
            streamed = DATASETS.built_in.get(str(other.get("kind")))
        for kind in (streamed, tables.get("pretrain")):
            protocol |= getattr(kind, "protocol_defaults", {})
        if "online" in tables:
            protocol["widen"] = tables["online"].default_widening()
            if not tables["online"].adapts_encoder:
                protocol["frozen_layers"] = "encoder"
        if "model" in tables and protocol.get("frozen_layers") == 0:
            protocol["frozen_layers"] = tables["model"].fixed_layers
        protocol |= given
        if "model" in tables and protocol.get("frozen_layers", "encoder") == "encoder":
            protocol["frozen_layers"] = len(tables["model"].encoder)
        return protocol

    @field_validator("evaluation")
    @classmethod
    def _resolve_learning(cls, protocol: Evaluation, info: ValidationInfo) -> Evaluation:
        """Fill in the defaults that depend on the protocol's own keys too."""
        tables = info.data
        if info.context == STORED or not {"dataset", "model", "online"} <= tables.keys():
            return protocol
        dataset, encoder, learner = tables["dataset"], tables["model"].encoder, tables["online"]
        from_scratch, learning = protocol.reset == "network", []
        with suppress(InputError):  # `RunConfig.check` reports it at its key.
            learning = list(summaries(encoder, dataset.input_spec))[int(protocol.frozen_layers) :]
        normalises = protocol.batch_size > 1 and any(layer.batch_norm for layer in learning)
        return protocol.resolved().with_defaults(
            training_mode=learner.trains_itself or normalises or bool(learning and from_scratch),
            augment=from_scratch and (protocol.dataset or dataset).augments,
        )


def _mistakes_of(kind: Checked, facts: Facts) -> list[Mistake]:
    mistakes = list(kind.check(facts) or ())
    if not all(isinstance(mistake, Mistake) for mistake in mistakes):
        raise OwnCodeError(f"{kind.title}: check should yield Mistake.at(key, why).")
    return mistakes


def about_stream_data(mistake: Mistake) -> Mistake:
    """Move a mistake that was found in `on_stream_data` to its key in the spec."""
    prefix = ("evaluation",) if mistake.key[0] == "dataset" else ()
    return Mistake((*prefix, *mistake.key), mistake.message)
