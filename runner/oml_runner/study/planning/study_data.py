"""Describe each of a study's data sets once, and hold its points to what they have."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from oml_runner.core.errors import InputError
from oml_runner.core.mistakes import Mistake
from oml_runner.io.dataset_info import ABSENT, DataPaths, DatasetInfo
from oml_runner.io.repeated_samples import WAY_FORWARD, digest
from oml_runner.study.configs import RunConfig, about_stream_data
from oml_runner.study.planning.fitting import check_data, fitted_to_data
from oml_runner.study.planning.seen import seen_by_file
from oml_runner.study.planning.starts import Start, WeightsFile
from oml_runner.study.spec.pairs import GridPoint
from oml_runner.study.spec.study import Study


class _Use(NamedTuple):
    """A point's use of a data set, which is `config.dataset`."""

    point: GridPoint
    config: RunConfig
    key: str

    def placed(self, mistake: Mistake) -> tuple[GridPoint, Mistake]:
        own = self.config is self.point.config
        return self.point, mistake if own else about_stream_data(mistake)


class _Training(NamedTuple):
    """A pretraining's data set, and whether it also saw the validation classes."""

    key: str
    validated: bool


class StudyData:
    def __init__(self, study: Study, paths: DataPaths, *, download: bool) -> None:
        self.study, self._paths = study, paths
        uses = [list(_uses_of(point)) for point in study.points]
        self._distinct = {use.key: use for of_point in uses for use in of_point}
        self._found = {key: self._describe(use, download) for key, use in self._distinct.items()}
        self.study = replace(study, points=[self._fitted(*of_point) for of_point in uses])
        """The study, with its defaults fitted to the data."""
        self._uses = {id(point): list(_uses_of(point)) for point in self.study.points}

    def _fitted(self, pretraining: _Use, streams: _Use | None = None) -> GridPoint:
        config = fitted_to_data(pretraining.config, self._found[pretraining.key])
        if streams:
            fitted = fitted_to_data(streams.config, self._found[streams.key])
            protocol = fitted.evaluation._changed({"dataset": config.evaluation.dataset})
            config = config.model_copy(update={"evaluation": protocol})
        return replace(pretraining.point, config=config)

    def _describe(self, use: _Use, download: bool) -> DatasetInfo:
        try:
            return use.config.dataset.describe(self._paths, download=download)
        except InputError as error:
            # The data set knows the key, and only the study knows which file and arm wrote it.
            if named := re.fullmatch(r"dataset\.(\w+): (.*)", str(error), re.DOTALL):
                self.study.refuse([use.placed(Mistake(("dataset", named[1]), named[2]))])
            raise

    def of_pretraining(self, point: GridPoint) -> DatasetInfo:
        return self._found[self._uses[id(point)][0].key]

    def of_other_streams(self, point: GridPoint) -> DatasetInfo | None:
        """Return the streams' data, unless it is the pretraining's with no sample left out."""
        uses = self._uses[id(point)]
        info = self._found[uses[-1].key]
        samples = None if point.config.evaluation.keep_copies else info.samples
        if samples and any(samples.copies):
            fingerprint = digest(f"{info.fingerprint} {samples.copies}".encode())
            return replace(info, fingerprint=fingerprint)
        return info if len(uses) > 1 else None

    def check(self, starts: list[Start]) -> None:
        self.study.refuse(
            use.placed(mistake)
            for uses in self._uses.values()
            for use in uses
            for mistake in check_data(use.config, self._found[use.key])
        )
        waiting = (point for point in self.study.points if point.config.learner_awaits_data)
        self.study.refuse((point, m) for point in waiting for m in point.config.check_learner())
        self.study.refuse(self._unstated_scaling())
        self.study.refuse(self._seen_test_samples(starts))

    def _unstated_scaling(self) -> Iterator[tuple[GridPoint, Mistake]]:
        for pretraining, streams in (uses for uses in self._uses.values() if len(uses) > 1):
            trained, other = pretraining.config.dataset.input_settings, streams.config.dataset
            for key, value in other.input_settings.items():
                if trained.get(key, value) != value and key not in other.model_fields_set:
                    ours, theirs = json.dumps(value), json.dumps(trained[key])
                    message = (
                        f"isn't inherited, and would be {ours} for an encoder that was trained "
                        f"with {theirs}. Write the one that is meant"
                    )
                    yield streams.placed(Mistake(("dataset", key), message))

    def _seen_test_samples(self, starts: list[Start]) -> Iterator[tuple[GridPoint, Mistake]]:
        checked: set[object] = set()
        for position, point in enumerate(self.study.points):
            streams, keep = self._uses[id(point)][-1], point.config.evaluation.keep_copies
            info = self._found[streams.key]
            if not (samples := info.samples):
                continue
            names = info.class_names["test"]
            if (streams.key, keep) not in checked:
                checked.add((streams.key, keep))
                if refusal := samples.refusal(names, keep_copies=keep):
                    yield streams.placed(Mistake.at("dataset", refusal))
            for key, trainer, source in self._trainers(position, starts):
                is_own_data = isinstance(source, _Training) and source.key == streams.key
                if is_own_data or (streams.key, keep, source) in checked:
                    continue
                checked.add((streams.key, keep, source))
                found = samples.found_in(self._seen_by(source), keep_copies=keep)
                if not keep:  # The data set's own copies are left out anyway.
                    pairs = zip(found, samples.copies, strict=True)
                    found = [sorted(set(seen) - set(left_out)) for seen, left_out in pairs]
                if count := sum(map(len, found)):
                    message = (
                        f"{trainer} saw {count:,} of the test samples, such as "
                        f"{samples.example(found, names)}. Test on classes that are unseen"
                    )
                    yield point, Mistake.at(key, message if keep else f"{message}. {WAY_FORWARD}")

    def _trainers(
        self, position: int, starts: list[Start]
    ) -> Iterator[tuple[str, str, _Training | Path]]:
        """Yield all that trained a point's encoder: the key to blame, its name, and its data."""
        start: Start = position
        while isinstance(start, int):
            point = self.study.points[start]
            if (method := point.config.pretrain).needs_data:
                key = "evaluation.dataset" if start == position else "pretrain.start_from"
                validated = bool(list(method.stream_demands()))
                training = _Training(self._uses[id(point)][0].key, validated)
                yield key, f"the arm {point.pretrain}", training
            start = starts[start]
        if isinstance(start, WeightsFile):
            yield "pretrain.start_from", f"the run that made {start.path}", start.path

    def _seen_by(self, source: _Training | Path) -> list[str]:
        if isinstance(source, Path):
            return seen_by_file(source, self._paths)
        samples = self._found[source.key].samples
        return samples.seen_in_pretraining(validated=source.validated) if samples else []

    def decode(self) -> None:
        for use in self._distinct.values():
            use.config.dataset.decode(self._paths)

    def notes(self) -> list[str]:
        absent = (key for key, info in self._found.items() if info.fingerprint == ABSENT)
        kinds = dict.fromkeys(self._distinct[key].config.dataset.kind for key in absent)
        return [f"The {kind} data isn't here yet, so all its runs count as new." for kind in kinds]


def _uses_of(point: GridPoint) -> Iterator[_Use]:
    for config in filter(None, [point.config, point.config.on_stream_data()]):
        yield _Use(point, config, config.model_dump_json(include={"dataset"}))
