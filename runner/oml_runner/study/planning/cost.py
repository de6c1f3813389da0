"""A rough forecast of a study's time on a CPU, from its multiplications. Good to a factor of 3."""

import json

from oml_runner.core.console.messages import duration
from oml_runner.core.own.frames import blaming_own_code
from oml_runner.study.planning.plan import Plan

_PRODUCTS_PER_CORE_SECOND = 4e10
_LONG_SECONDS = 12 * 3600


def workload_key(settings: object) -> str:
    """Equal for settings that differ only in rates and other fractions, and so cost the same."""
    return repr(json.loads(json.dumps(settings), parse_float=lambda _: None))


@blaming_own_code()
def slow_study_warning(plan: Plan, cores: int) -> str | None:
    """What to tell a user who is about to run the missing part of this plan on a CPU."""
    missing, products = plan.unfinished(), 0.0
    for point, entries in plan.runs_by_point():
        config = point.config
        for kind, ids in (
            (config.pretrain, {entry["pretraining_id"] for entry in entries}),
            (config.online, {entry["id"] for entry in entries}),
        ):
            if runs := len(ids & missing):
                products += runs * getattr(kind, "steps", 0)
                missing -= ids
    seconds = products / (_PRODUCTS_PER_CORE_SECOND * cores)
    if seconds < _LONG_SECONDS:
        return None
    return (
        f"{plan.study.name} would take roughly {duration(seconds)} on this machine's CPU. "
        "Rehearse it in minutes with --smoke, send it to GPUs with --cluster, "
        "or run a laptop spec: quickstart, sine_laptop or omniglot_laptop."
    )
