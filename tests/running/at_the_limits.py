"""Set each numeric key to its limit, under a cap on memory and time. Prints what became of each."""

import itertools
import json
import resource
import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from oml_runner.core.errors import InputError
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.layers.model import Model
from oml_runner.methods.trained import Validation
from oml_runner.run import hardware
from oml_runner.scenarios.protocol import Evaluation
from oml_runner.study.planning.cost import check_memory
from oml_runner.study.spec.keys import models_of
from oml_runner.study.storage.status import read_status
from running.project import TINY_IMAGES, Project
from support.commands import TINY_SINE

CAP_BYTES, CAP_SECONDS, STEPS = 6 * 10**9, 20, 12
NEEDED = {"through_learner": ", learner = { kind = 'prototypes' }"}


def limits_of(model):
    for name, field in model.model_json_schema()["properties"].items():
        for form in field.get("anyOf", [field]):
            number = form.get("items", form)
            if number.get("type") in ("integer", "number"):
                limit = number.get("maximum", number.get("exclusiveMaximum", 3e38 + 1e-3) - 1e-3)
                yield name, [limit] if "items" in form else limit


def cases():
    """Each key once on sine and once on images, with the first kind that has it."""
    for data, text in (("sine", TINY_SINE), ("omniglot", TINY_IMAGES)):
        tables = [("dataset", models_of("dataset")[data], []), ("model", Model, [])]
        tables.append(("evaluation", Evaluation, []))
        validated = ["pretrain.oml.validation={ every = 1, learned = 2, streams = 1 }"]
        tables.append(("pretrain.oml.validation", Validation, validated))
        for group in ("pretrain", "online"):
            for kind, model in models_of(group).items():
                more = ", steps = 2" * ("steps" in model.model_fields) + NEEDED.get(kind, "")
                tables.append((f"{group}.a", model, [f"{group}.a={{ kind = '{kind}'{more} }}"]))
        seen = set()
        for table, model, overrides in tables:
            for name, limit in limits_of(model):
                if (table, name) not in seen or table == "online.a":
                    seen.add((table, name))
                    yield data, text, [*overrides, f"{table}.{name}={limit}"]


def outcome(project, overrides):
    try:
        check_memory(project.plan(*overrides), hardware.capacity("cpu"))
        asked = itertools.count()
        project.work(
            *overrides,
            stop_when=lambda: next(asked) > STEPS,
            only=["a"] if "pretrain.a" in overrides[0] else [],
        )
    except InputError:
        return "refused"
    except EnoughStepsError:
        return "runs"
    except TooSlowError:
        return "a step takes too long"
    statuses = [
        read_status(project.store, path.stem) for path in project.store.root.glob("state/*.json")
    ]
    otherwise = "runs" if next(asked) else "nothing was tried"
    cause = next((status.cause for status in statuses if status.state == "failed"), otherwise)
    return "diverges" if cause.startswith("diverged") else cause


class TooSlowError(BaseException):
    pass


def too_slow(*_):
    raise TooSlowError


class EnoughStepsError(BaseException):
    pass


def cut_validations_short():
    """A whole validation is one step of its training, so it too only takes its first steps."""
    tune = OnlineEvaluation.tune

    def first_steps(validation):
        step, taken = validation.step, itertools.count()

        def counted_step():
            if next(taken) > STEPS:
                raise EnoughStepsError
            step()

        validation.step = counted_step
        return tune(validation)

    OnlineEvaluation.tune = first_steps


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    cut_validations_short()
    outcomes = {}
    for number, (data, text, overrides) in enumerate(cases()):
        case = f"{data} {' '.join(overrides)}"
        project = Project(Path(str(number)).absolute(), text, data=Path(sys.argv[1]))
        signal.setitimer(signal.ITIMER_PROF, CAP_SECONDS)
        outcomes[case] = outcome(project, overrides)
        print(case, outcomes[case], file=sys.stderr)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(outcomes))
