"""Survey each of a study's data sets once, and hold its points to what they have."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from oml_runner.data import Places, Survey
from oml_runner.errors import InputError
from oml_runner.kinds.configs import RunConfig, about_stream_data
from oml_runner.kinds.mistakes import Mistake
from oml_runner.spec.pairs import GridPoint
from oml_runner.spec.study import Study

_ABSENT = Survey("absent", class_sizes={}, decoded=None)


class _Use(NamedTuple):
    """A point's use of a data set, which is `config.dataset`."""

    point: GridPoint
    config: RunConfig
    key: str

    def placed(self, mistake: Mistake) -> tuple[GridPoint, Mistake]:
        own = self.config is self.point.config
        return self.point, mistake if own else about_stream_data(mistake)


class Surveys:
    def __init__(self, study: Study, places: Places, *, download: bool) -> None:
        self._study, self._places = study, places
        self._uses = {id(point): list(_uses_of(point)) for point in study.points}
        self._distinct = {use.key: use for uses in self._uses.values() for use in uses}
        self._found = {key: self._survey(use, download) for key, use in self._distinct.items()}

    def _survey(self, use: _Use, download: bool) -> Survey:
        try:
            return use.config.dataset.survey(self._places, download=download) or _ABSENT
        except InputError as error:
            # The data package knows the key, and only the study knows which file and arm wrote it.
            if named := re.fullmatch(r"dataset\.(\w+): (.*)", str(error), re.DOTALL):
                self._study.refuse([use.placed(Mistake(("dataset", named[1]), named[2]))])
            raise

    def of_pretraining(self, point: GridPoint) -> Survey:
        return self._found[self._uses[id(point)][0].key]

    def of_other_streams(self, point: GridPoint) -> Survey | None:
        """That of `evaluation.dataset`, if the point has one."""
        return next((self._found[use.key] for use in self._uses[id(point)][1:]), None)

    def check(self) -> None:
        self._study.refuse(
            use.placed(mistake)
            for uses in self._uses.values()
            for use in uses
            if (survey := self._found[use.key]) is not _ABSENT
            for mistake in use.config.dataset.check_data(use.config, survey)
        )

    def decode(self) -> None:
        for use in self._distinct.values():
            use.config.dataset.decode(self._places)

    def notes(self) -> list[str]:
        absent = (use for key, use in self._distinct.items() if self._found[key] is _ABSENT)
        kinds = dict.fromkeys(use.config.dataset.kind for use in absent)
        notes = [f"The {kind} data isn't here yet, so all its runs count as new." for kind in kinds]
        notes += dict.fromkeys(f"Note: {n}" for found in self._found.values() for n in found.notes)
        transfers = (uses for uses in self._uses.values() if len(uses) > 1)
        return [*notes, *dict.fromkeys(n for uses in transfers for n in self._doubts(*uses))]

    def _doubts(self, pretraining: _Use, streams: _Use) -> Iterator[str]:
        """What may be meant, but is more often a slip."""
        trained, streamed = (use.config.dataset.input_settings for use in (pretraining, streams))
        if differing := [key for key in trained if streamed.get(key, trained[key]) != trained[key]]:
            yield f"evaluation.dataset has another {', '.join(differing)} than the pretraining's."
        first, second = self._found[pretraining.key], self._found[streams.key]
        if first is not _ABSENT and first.fingerprint == second.fingerprint:
            yield "evaluation.dataset is the pretraining's data. Its classes may not be unseen."


def _uses_of(point: GridPoint) -> Iterator[_Use]:
    for config in filter(None, [point.config, point.config.on_stream_data()]):
        yield _Use(point, config, config.model_dump_json(include={"dataset"}))
