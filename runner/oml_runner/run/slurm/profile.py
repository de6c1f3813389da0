"""Site profiles: what jobs ask of one cluster. Nothing in a profile is part of an id."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, Field, ValidationError

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.mistakes import Mistake, refuse
from oml_runner.core.settings import Count, Natural, Positive, Settings
from oml_runner.io.toml_file import dotted, read_toml
from oml_runner.study.spec import shipped
from oml_runner.study.spec.explaining import explain

# SLURM checks time limits twice a minute, so its warning may come this much too soon.
_WARNING_SLACK_SECONDS = 30

_HAS_A_KEY = {
    **{name: name for name in ("partition", "account", "qos", "constraint", "gres")},
    "gpus-per-node": "gpus_per_node",
    "cpus-per-task": "cpus",
    "mem": "memory_gb",
    "time": "time_minutes",
    "signal": "warning_seconds",
    "array": "array_size",
}
_RESERVED = (
    *("job-name", "output", "error", "open-mode", "nodes", "ntasks", "ntasks-per-node"),
    *("parsable", "quiet", "test-only", "wait", "wrap"),
)


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("should be one line of text, and not empty")
    return text


Line = Annotated[str, AfterValidator(_one_line)]


class Profile(Settings):
    cluster: Line | None = None
    """At a site with several, the one to submit to."""
    partition: Line | None = None
    """Left out: the site's default."""
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    gpus_per_node: Count | str | None = None
    """GPUs for each job, as `1` or `"a100:1"`."""
    gres: Line | None = None
    """The other way of asking for GPUs, as `"gpu:1"` or `"gpu:a100:1"`."""
    cpus: Count = 4
    """Cores for each job, shared among its work units."""
    memory_gb: Positive | None = None
    """Memory for each job. Left out: the site's default."""
    gpu_memory_gb: Positive | None = None
    """The memory of each GPU. It asks for nothing, but runs that can't fit are refused at once."""
    time_minutes: Count = 240
    """The time limit. A job that reaches it checkpoints and is requeued."""
    warning_seconds: Annotated[int, Field(ge=1, le=65_535)] = 120
    """How long before the limit a job is told to checkpoint."""
    stalled_requeues: Natural = 3
    """How often in a row a job is requeued although none of its runs has advanced."""
    setup: list[str] = Field(default=[])
    """Shell lines to run first. If one fails, the job fails."""
    python: Line | None = None
    """The shell command that starts Python in a job. Left out: the Python that submits."""
    array_size: Count = 1000
    """The most jobs in one array. The site's own limit applies if it is lower."""
    array_parallelism: Count | None = None
    """The most jobs of one array that run at once."""
    tasks_per_job: Count = 1
    """Work units that run side by side in one job."""
    evaluations_per_task: Count | None = None
    """Spreads a representation's evaluations over work units of this size. Left out: all in one."""
    sbatch: dict[str, str | int | bool] = Field(default={})
    """Any further sbatch options, by their long names. `true` gives a bare flag."""

    def options(self) -> dict[str, str | int | bool]:
        """Return the further options as sbatch spells them."""
        return {_spelt(name): value for name, value in self.sbatch.items() if value is not False}

    def clusters(self) -> str | None:
        """Return the clusters to submit to, with commas between them, or None for this host's."""
        options = self.options()
        named = self.cluster or options.get("clusters") or options.get("cluster")
        named = named or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        return str(named) if named else None

    def gpu_requests(self) -> dict[str, str]:
        """Return each key that asks for GPUs, with its value."""
        requests = {
            "gpus_per_node": self.gpus_per_node,
            "gres": ",".join(filter(is_gpu, (self.gres or "").split(","))),
            **{f"sbatch.{k}": v for k, v in self.options().items() if k.startswith("gpus")},
        }
        return {key: str(value) for key, value in requests.items() if value}

    def gpus(self) -> int:
        entries = [entry for value in self.gpu_requests().values() for entry in value.split(",")]
        counts = (entry.rpartition(":")[2] for entry in entries)
        return sum(int(count) if count.isdecimal() else 1 for count in counts)

    def without_gpus(self) -> "Profile":
        gres = ",".join(entry for entry in (self.gres or "").split(",") if not is_gpu(entry))
        sbatch = {name: value for name, value in self.sbatch.items() if "gpu" not in name}
        changes = {"gpus_per_node": None, "gres": gres or None, "sbatch": sbatch}
        return self.model_copy(update=changes)


def is_gpu(resource: str) -> bool:
    return resource.partition(":")[0] in ("gpu", "shard", "mps")


def _spelt(option: str) -> str:
    return option.removeprefix("--").replace("_", "-")


def find_profile(name: str) -> Path:
    own = platformdirs.user_config_path("oml-runner") / "slurm"
    folders = [Path("slurm"), own, shipped.folder("slurm")]
    given = Path(name).expanduser()
    named = (folder / f"{name}{suffix}" for folder in folders for suffix in (".toml", ""))
    for path in (given, *named):
        if path.is_file():
            return path
    names = {"local"} | {path.stem for folder in folders for path in folder.glob("*.toml")}
    raise InputError(
        f"--cluster {name}: is no file, and no profile in ./slurm, in {own} or among the "
        f"shipped ones. {suggest(given.stem, names)}"
    )


def read_profile(path: Path) -> Profile:
    table = read_toml(path)
    try:
        profile = Profile.model_validate(table)
        mistakes = list(_mistakes(profile))
    except ValidationError as error:
        mistakes = explain(error, Profile, table)
    refuse(f"{path}: {dotted(mistake.key)}: {mistake.message}" for mistake in mistakes)
    return profile


def _mistakes(profile: Profile) -> Iterator[Mistake]:
    if profile.time_minutes * 60 < profile.warning_seconds + _WARNING_SLACK_SECONDS:
        yield Mistake(
            ("time_minutes",),
            f"{profile.time_minutes} min leaves no time to work before the warning, which comes "
            f"{profile.warning_seconds} s ahead of the limit and up to {_WARNING_SLACK_SECONDS} s "
            "early. Raise time_minutes, or lower warning_seconds",
        )
    gpus = profile.gpus_per_node
    if isinstance(gpus, str) and not re.fullmatch(r"([\w.-]+:)?[1-9]\d*", gpus):
        yield Mistake(("gpus_per_node",), 'should be a number, or a type and a number: "a100:1"')
    if len(keys := list(profile.gpu_requests())) > 1:
        yield Mistake((keys[1],), f"{keys[0]} asks for GPUs too. Keep the one that your site uses")
    if profile.memory_gb and any(name.startswith("mem-per-") for name in profile.options()):
        yield Mistake(("memory_gb",), "[sbatch] asks for memory too. Keep one of them")
    for name, value in profile.sbatch.items():
        if message := _option_mistake(_spelt(name), value):
            yield Mistake(("sbatch", name), message)


def _option_mistake(option: str, value: object) -> str | None:
    if not re.fullmatch(r"[a-z][a-z0-9-]+", option):
        return "should be the long name of an sbatch option, such as mail-type"
    if option in _HAS_A_KEY:
        return f"set {_HAS_A_KEY[option]} at the top of the profile instead"
    if option in _RESERVED:
        return "can't be set, because oml-run relies on it to run and follow its jobs"
    return None if str(value).isprintable() else "should be one line of text"
