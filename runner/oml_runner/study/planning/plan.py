"""Give a study's runs their ids, and find which of them are missing."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from more_itertools import unique_everseen

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.kind import definitions
from oml_runner.core.own.frames import blaming_own_code
from oml_runner.io.dataset_info import DataPaths
from oml_runner.io.toml_file import as_toml
from oml_runner.study.configs import PretrainingConfig
from oml_runner.study.planning import identity, own_inputs
from oml_runner.study.planning.inventory import Inventory
from oml_runner.study.planning.own_revisions import check_revisions
from oml_runner.study.planning.portable import portable_spec
from oml_runner.study.planning.starts import Start, WeightsFile, find_starts, pretraining_axes
from oml_runner.study.planning.study_data import StudyData
from oml_runner.study.planning.work import PlannedRun, PretrainingRun, WorkUnit
from oml_runner.study.spec.pairs import GridPoint
from oml_runner.study.spec.study import Study
from oml_runner.study.storage.sources import Sources
from oml_runner.study.storage.store import Manifest, ManifestRun, Store
from oml_runner.study.storage.upgrades import FORMAT_VERSION

_Identified = tuple[ManifestRun, PretrainingRun, PlannedRun]
"""An evaluation's entry in the manifest, its pretraining, and the evaluation itself."""


@dataclass
class Plan:
    study: Study
    store: Store
    manifest: Manifest
    """The whole study, also under `--only`, so that its parts can be run one by one."""
    units: list[WorkUnit]
    """There is one for each selected pretraining, finished or not."""
    done: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    """What the user should know: absent data, and stored files that can't be read."""

    def missing(self, queued: Collection[str] = ()) -> list[WorkUnit]:
        """Return work units for the runs that are neither done nor `queued`."""
        covered = self.done.union(queued)
        return [
            unit.with_evaluations([run for run in unit.evaluations if run.id not in covered])
            for unit in self.units
            if any(run.id not in covered for run in unit.runs)
        ]

    def runs_by_point(self) -> Iterator[tuple[GridPoint, list[ManifestRun]]]:
        seeds = len(self.study.seeds)
        for number, point in enumerate(self.study.points):
            yield point, self.manifest["runs"][number * seeds : (number + 1) * seeds]

    def unfinished(self) -> set[str]:
        return {run.id for unit in self.units for run in unit.runs} - self.done

    def state(self, run_id: str, queued: Collection[str] = ()) -> str:
        return "done" if run_id in self.done else "queued" if run_id in queued else "new"

    def counts(self, queued: Collection[str] = ()) -> dict[str, dict[str, int]]:
        counts = {k: {"new": 0, "queued": 0, "done": 0} for k in ("pretrainings", "evaluations")}
        for unit in self.units:
            counts["pretrainings"][self.state(unit.pretraining.id, queued)] += 1
            for run in unit.evaluations:
                counts["evaluations"][self.state(run.id, queued)] += 1
        return counts


@blaming_own_code()
def make_plan(
    study: Study,
    store: Store,
    paths: DataPaths,
    only: Sequence[str] = (),
    *,
    prepare: bool = False,
    with_weights: bool = False,
) -> Plan:
    """Plan a study. Only `prepare` fetches the data, makes the folder and copies own code to it."""
    labels = {point.pretrain for point in study.points}
    for label in only:
        if label not in labels:
            raise InputError(f"--only {label}: no such pretraining arm. {suggest(label, labels)}")
    if prepare:
        store.check_writable()
    own_code = dict.fromkeys(definitions([point.config for point in study.points]))
    check_revisions(own_code, store)
    starts, study_data = find_starts(study), StudyData(study, paths, download=prepare)
    study = study_data.study
    study_data.check(starts)
    inputs = [own_inputs.of_run(point.config) for point in study.points]
    files = {start for start in starts if isinstance(start, WeightsFile)}
    if prepare:
        study_data.decode()
        for layer in {repr(k): k for point in study.points for k in point.config.layers}.values():
            layer.fetch()
        store.create()
        Sources(store).save(definition.source for definition in own_code)
        for file in files:
            file.copy_to(store)
    runs = list(_identified(study_data, starts, inputs))
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=study.name,
        description=study.description,
        runs=[entry for entry, _, _ in runs],
        spec=portable_spec(study, starts),
        sources=sorted({file.digest for file in files} | {code.source.id for code in own_code}),
    )
    units = _units(run for run in runs if run[0]["pretrain"] in (only or labels))
    plan = Plan(study, store, manifest, units, notes=study_data.notes())
    inventory = Inventory(store, plan.done, plan.notes)
    for unit in plan.units:
        inventory.look_for(unit, with_weights=with_weights)
        if prepare and unit.pretraining.id in plan.done:
            inventory.repair_records(unit.pretraining)
    return plan


def _identified(
    study_data: StudyData, starts: list[Start], inputs: list[own_inputs.RunInputs]
) -> Iterator[_Identified]:
    study = study_data.study
    stored = [point.config.model_dump(mode="json") for point in study.points]

    @cache
    def pretraining(position: int, seed: int) -> PretrainingRun:
        point, start = study.points[position], starts[position]
        info = study_data.of_pretraining(point)
        start_run = pretraining(start, seed) if isinstance(start, int) else None
        start_file = start.digest if isinstance(start, WeightsFile) else None
        config = point.config.model_copy(update={"seed": seed})
        table = stored[position] | {"seed": seed}
        origin = start_run.id if start_run else start_file
        data = own_inputs.with_inputs(info.fingerprint, inputs[position].pretraining)
        return PretrainingRun(
            id=identity.pretraining_id(config, data, origin),
            label=run_label(_entry(point, seed, "", ""), pretraining=True),
            config={k: table[k] for k in PretrainingConfig.model_fields},
            fingerprint=info.fingerprint,
            decoded=info.decoded,
            start_run=start_run,
            start_file=start_file,
            inputs=inputs[position].pretraining,
        )

    for position, point in enumerate(study.points):
        other = study_data.of_other_streams(point)
        fingerprint, decoded = (other.fingerprint, other.decoded) if other else (None, None)
        data = own_inputs.with_inputs(fingerprint, inputs[position].evaluation)
        for seed in study.seeds:
            parent = pretraining(position, seed)
            run_id = identity.evaluation_id(point.config, parent.id, data)
            entry = _entry(point, seed, parent.id, run_id)
            run = PlannedRun(
                id=run_id,
                label=run_label(entry),
                config=stored[position] | {"seed": seed},
                fingerprint=fingerprint,
                decoded=decoded,
                inputs=inputs[position].evaluation,
            )
            yield entry, parent, run


def _units(runs: Iterable[_Identified]) -> list[WorkUnit]:
    units: dict[str, WorkUnit] = {}
    for _, parent, run in unique_everseen(runs, key=lambda run: run[0]["id"]):
        unit = units.setdefault(parent.id, WorkUnit(pretraining=parent, evaluations=[]))
        unit.evaluations.append(run)
    # A run comes after the one that it starts from, so that few workers wait.
    return sorted(units.values(), key=lambda unit: unit.pretraining.generation)


def _entry(point: GridPoint, seed: int, pretraining_id: str, run_id: str) -> ManifestRun:
    entry = ManifestRun(
        id=run_id,
        pretraining_id=pretraining_id,
        pretrain=point.pretrain,
        online=point.online,
        seed=seed,
        axes=point.axes,
    )
    if point.roles:
        entry["roles"] = dict(point.roles)
    if point.drawn:
        entry["drawn"] = point.drawn
    return entry


def run_label(run: ManifestRun, *, pretraining: bool = False) -> str:
    """Name an evaluation, or its pretraining, as in `oml/sgd inner_lr=0.03 seed=0`."""
    axes = pretraining_axes(run["axes"]) if pretraining else run["axes"]
    arms = run["pretrain"] if pretraining else f"{run['pretrain']}/{run['online']}"
    shown = {name: as_toml(value) if type(value) is dict else value for name, value in axes.items()}
    return " ".join([arms, *(f"{k}={v}" for k, v in shown.items()), f"seed={run['seed']}"])
