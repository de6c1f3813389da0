"""Expand a spec into a study: one validated config for each pair of arms, grid point and seed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oml_runner.core.errors import InputError
from oml_runner.core.mistakes import Mistake
from oml_runner.core.own.frames import blaming_own_code
from oml_runner.methods.anml import Anml
from oml_runner.methods.maml_rep import MamlRep
from oml_runner.methods.oml import Oml
from oml_runner.study.spec.document import Document, read_document
from oml_runner.study.spec.outline import read_outline
from oml_runner.study.spec.pairs import GridPoint, Pair, idle_search_keys
from oml_runner.study.spec.smoke import smoke_points

MAX_RUNS = 100_000
MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Study:
    name: str
    description: str
    seeds: list[int]
    checkpoint_seconds: float
    points: list[GridPoint]
    document: Document

    def refuse(self, mistakes: Iterable[tuple[GridPoint, Mistake]]) -> None:
        """Raise one `InputError` for what is wrong with these points, if anything is."""
        placed = (Pair(self.document, p.pretrain, p.online).placed(m) for p, m in mistakes)
        self.document.refuse(placed)


@blaming_own_code()
def expand(spec: str | Path, overrides: Sequence[str] = (), *, smoke: bool = False) -> Study:
    """Read and validate a spec. Raises one `InputError` that lists its mistakes."""
    document = read_document(spec, overrides)
    name = _study_name(document.path)
    outline = read_outline(document)
    pairs = [Pair(document, *labels) for labels in outline.pairs()]
    document.refuse(mistake for pair in pairs for mistake in pair.axis_mistakes())
    _check_size(document, pairs, len(outline.seeds))
    document.refuse(idle_search_keys(pairs))
    document.refuse(mistake for pair in pairs for mistake in pair.probe())
    points = [list(pair.points()) for pair in pairs]
    document.refuse(m for pair in zip(pairs, points, strict=True) for m in _confounded(*pair))
    if smoke:
        points = smoke_points(points)
    return Study(
        name=f"{name}-smoke" if smoke else name,
        description=outline.description,
        seeds=outline.seeds[:1] if smoke else outline.seeds,
        checkpoint_seconds=outline.checkpoint_seconds,
        points=[point for of_pair in points for point in of_pair],
        document=document,
    )


def _study_name(path: Path) -> str:
    """Return the file's stem, if it can name files and folders. That of `...toml` is `..`."""
    name = path.stem
    if name.startswith(".") or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        rule = f"be at most {MAX_NAME_BYTES} bytes of visible characters and can't start with a dot"
        found = f"the file's name is the study's, which must {rule}"
        raise InputError(f"{path}: {found}. Rename the file.")
    return name


def _confounded(pair: Pair, points: list[GridPoint]) -> Iterator[Mistake]:
    """Refuse a grid that would also switch between two kinds of episode, unnoticed."""
    for key in ("reset", "shots"):
        defaults: dict[str, set[object]] = {}
        for method in (point.config.pretrain for point in points):
            if isinstance(method, Oml | MamlRep | Anml) and not method.is_chosen(key):
                defaults.setdefault(method.kind, set()).add(getattr(method, key))
        if varying := next((values for values in defaults.values() if len(values) > 1), None):
            found = " or ".join(sorted(map(repr, varying)))
            message = f"would be {found} by default at different points of the grid. Set it"
            yield pair.placed(Mistake(("pretrain", key), message))
            return


def _check_size(document: Document, pairs: list[Pair], seeds: int) -> None:
    runs = 0
    for pair in pairs:
        runs += seeds * pair.search.count()
        if runs > MAX_RUNS:
            limit = f"the limit of {MAX_RUNS:,} runs. Shorten a grid or `seeds`, or split the spec"
            longest = max(pair.search.axes, key=lambda axis: len(axis.values), default=None)
            key = longest.key if longest else ("seeds",)
            document.refuse([pair.placed(Mistake(key, f"takes the study past {limit}"))])
