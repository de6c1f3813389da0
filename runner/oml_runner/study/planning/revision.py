"""Say which finished runs leave a study when its spec changes, and how to keep them."""

from collections.abc import Iterator

from oml_runner.core.errors import OmlError
from oml_runner.study.planning.plan import Plan, run_label
from oml_runner.study.storage.store import ManifestRun

_NAMED = 5


def departures(plan: Plan) -> list[str]:
    """Return the lines that compare the plan with the stored manifest, before it replaces that."""
    try:
        stored = plan.store.read_manifest(plan.study.name)
    except (OSError, OmlError):
        return []
    now, same_spec = plan.manifest["runs"], stored.get("spec") == plan.manifest["spec"]
    gone = {run["id"] for run in stored["runs"]} - {run["id"] for run in now}
    finished = {run_id for run_id in gone if plan.store.result(run_id).exists()}
    leaving = {run["id"]: run for run in stored["runs"] if run["id"] in finished}
    if not leaving:
        return []
    return [
        f"{len(leaving):,} finished run(s) leave the study {plan.study.name}:",
        *(f"  {line}" for line in _reasons(list(leaving.values()), now, same_spec)),
        "Their results stay until `oml-results clean`, and come back with their settings. "
        "To keep both versions, give the new one another file name.",
    ]


def _reasons(leaving: list[ManifestRun], now: list[ManifestRun], same_spec: bool) -> Iterator[str]:
    seeds = {run["seed"] for run in now}
    pairs = {(run["pretrain"], run["online"]) for run in now}
    labels = set(map(run_label, now))
    if lost_seeds := sorted({run["seed"] for run in leaving} - seeds):
        every = sorted({*lost_seeds, *seeds})
        yield f"Seeds {lost_seeds}. Keep them with --set 'seeds={every}'."
    named: dict[str, dict[str, None]] = {}
    for run in (run for run in leaving if run["seed"] in seeds):
        pair, point = f"{run['pretrain']}/{run['online']}", run_label(run).rpartition(" ")[0]
        if (run["pretrain"], run["online"]) not in pairs:
            reason, name = "Arms that the spec no longer has", pair
        elif run_label(run) in labels:
            reason, name = "Arms whose settings, code or data changed", pair
        else:
            reason, name = "Points that the search no longer has", point
        named.setdefault(reason, {})[name] = None
    for reason, names in named.items():
        more = f", and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        yield f"{reason}: {', '.join(list(names)[:_NAMED])}{more}."
    if same_spec:
        yield (
            "The spec is the same, so the runner's defaults or code changed, unless your data or "
            "code did. CHANGELOG.md has the lines that restore the earlier defaults."
        )
