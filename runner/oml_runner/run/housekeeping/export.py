"""Write a study as a zip archive, which can be analysed and run again where it is unpacked."""

import hashlib
import json
import shlex
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import tomlkit

from oml_runner.core.errors import InputError
from oml_runner.io.atomic import replacing
from oml_runner.io.checksums import checked_json, read_checked_json
from oml_runner.run.housekeeping.anonymising import Anonymiser
from oml_runner.run.housekeeping.privacy import PrivateText
from oml_runner.run.housekeeping.restating import restated
from oml_runner.study.planning.portable import OWN_CODE, RESULTS
from oml_runner.study.storage import provenance
from oml_runner.study.storage.results import Result, encode_result, read_result
from oml_runner.study.storage.sources import Sources, verified_copy
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.torch_files import texts_in

SUMS = "SHA256SUMS"

Member = tuple[Path, bytes | memoryview]

_FILE_MODE = 0o100644 << 16


@dataclass
class Export:
    archive: Path
    results: int = 0
    weights: int = 0
    notes: list[str] = field(default_factory=list)


def export(
    store: Store, study: str, archive: Path, allowed: Collection[str], *, with_weights: bool
) -> Export:
    """Write the archive. Refuse private text that can't be removed, unless it is `allowed`."""
    if archive.exists():
        raise InputError(f"{archive} exists already. Name another file with --out.")
    outcome, private = Export(archive), PrivateText(allowed)
    members = _Contents(store, study, outcome, private).members(with_weights=with_weights)
    sums = []
    with replacing(archive) as temporary, ZipFile(temporary, "w") as file:

        def add(path: Path, content: bytes | memoryview) -> None:
            # The entry has no date, and not this user's permissions.
            info = ZipInfo(f"{study}/{path.as_posix()}")
            info.external_attr = _FILE_MODE
            file.writestr(info, content, ZIP_STORED if path.suffix == ".pt" else ZIP_DEFLATED)

        for path, content in members:
            private.refuse_in_values([study, path.as_posix()], "A file's name")
            add(path, content)
            sums.append(f"{hashlib.sha256(content).hexdigest()}  {path.as_posix()}\n")
        add(Path(SUMS), "".join(sums).encode())
    return outcome


class _Contents:
    def __init__(self, store: Store, study: str, outcome: Export, private: PrivateText) -> None:
        self._store, self._study, self._outcome = store, study, outcome
        self._private, self._note = private, outcome.notes.append
        self._inside = Store(Path(RESULTS))
        self._manifest = store.read_manifest(study)
        labels = {run["pretrain"] for run in self._manifest["runs"]}
        self._anonymous = Anonymiser(Sources(store), labels, private)
        self._versions: dict[str, set[str]] = {}
        self._configs: dict[str, dict[str, Any]] = {}

    def members(self, *, with_weights: bool) -> Iterator[Member]:
        runs = self._manifest["runs"]
        yield from self._results(list(dict.fromkeys(run["id"] for run in runs)))
        for run_id in dict.fromkeys(run["pretraining_id"] for run in runs):
            yield from self._records(run_id)
            if with_weights and self._store.weights(run_id).exists():
                yield self._weights(run_id)
        yield from self._study_files(with_weights=with_weights)
        for source in {source.id: source for source in self._anonymous.sources.values()}.values():
            yield self._inside.source(source.id), source.model_dump_json().encode()
        versions = {name: sorted(found) for name, found in self._versions.items()}
        yield Path("versions.json"), json.dumps(versions, indent=2).encode()
        if keys := ", ".join(sorted(self._anonymous.shortened)):
            self._note(
                f"The paths under {keys} were cut to their last part, so a rerun gets other ids."
            )

    def _results(self, ids: list[str]) -> Iterator[Member]:
        for run_id in ids:
            with suppress(FileNotFoundError):
                stored = read_result(path := self._store.result(run_id))
                attributes = {**stored.attributes}
                attributes["config"] = self._anonymous.config(attributes["config"], path)
                # A kernel's version can name the institution that built it.
                attributes["platform"] = str(attributes.get("platform", "")).partition("-")[0]
                self._configs[run_id] = json.loads(str(stored.attributes["config"]))
                for key in attributes.keys() & {"device", "versions"}:
                    attributes[key] = self._private.removed(str(attributes[key]))
                versions = json.loads(str(attributes.get("versions", "{}")))
                for name, version in (versions | {"commit": attributes.get("commit")}).items():
                    self._versions.setdefault(name, set()).add(str(version))
                words = [a.tolist() for a in stored.arrays.values() if a.dtype.kind in "OU"]
                self._private.refuse_in_values(words, path)
                yield self._inside.result(run_id), encode_result(Result(stored.arrays, attributes))
        self._outcome.results = len(self._configs)
        if not self._configs:
            raise InputError(f"No run of {self._study} is finished, so there is nothing to export.")
        if missing := len(ids) - self._outcome.results:
            self._note(f"{missing:,} of {len(ids):,} runs aren't finished.")

    def _records(self, run_id: str) -> Iterator[Member]:
        with suppress(FileNotFoundError):
            config = read_checked_json(path := self._store.pretraining_config(run_id))
            content = self._anonymous.config(json.dumps(config), path).encode()
            yield self._inside.pretraining_config(run_id), content
        if history := self._store.finished_history(run_id):
            yield self._inside.history(run_id), checked_json(history)
        else:
            self._store.read_history(run_id)  # A damaged one is named, and not just left out.

    def _weights(self, run_id: str) -> Member:
        from oml_runner.run.worker import checkpoints  # Only --weights needs torch.

        stored = checkpoints.load(path := self._store.weights(run_id), ("config",))
        sources = map(self._anonymous.source, stored["sources"])
        stored["sources"] = {source.id: source.model_dump_json() for source in sources}
        stored["config"] = self._anonymous.config(stored["config"], path)
        # An own layer may keep any text in its state.
        self._private.refuse_in_values(stored | {"sources": None}, path)
        self._outcome.weights += 1
        return self._inside.weights(run_id), checkpoints.encode(stored)

    def _study_files(self, *, with_weights: bool) -> Iterator[Member]:
        manifest, anonymous = self._manifest.copy(), self._anonymous
        runs = manifest["runs"]
        manifest["runs"] = [run | {"axes": anonymous.settings(run["axes"])} for run in runs]
        manifest["description"] = self._private.removed(manifest["description"])
        sources, own_code = [], {}
        for source_id in manifest.get("sources", []):
            if not (path := self._store.starting_weights(source_id)).exists():
                own_code[source_id] = anonymous.source(source_id)
            elif with_weights:
                # Its content is in ids, so it can't be changed.
                texts = texts_in(verified_copy(path, source_id))
                self._private.refuse_in_values(texts, f"{path}, your file of starting weights")
                yield self._inside.starting_weights(source_id), path.read_bytes()
            else:
                self._note("A rerun needs the starting weights: add --weights.")
            sources.append(own_code[source_id].id if source_id in own_code else source_id)
        if "spec" not in manifest:
            self._note(
                "This study stored no spec, so send yours with the archive. Under today's defaults "
                "it makes other runs: CHANGELOG.md has the lines that restore the earlier ones."
            )
        else:
            manifest["spec"] = self._restated(manifest["spec"])
            text = tomlkit.dumps(anonymous.settings(manifest["spec"]))
            files: dict[Path, bytes] = {}
            for stored_id, source in own_code.items():
                text = text.replace(folder := f"{OWN_CODE}/{stored_id}", f"{OWN_CODE}/{source.id}")
                folders = [Path(OWN_CODE, source.id)] * (folder in json.dumps(manifest["spec"]))
                # A module that is named without a file is looked for beside the spec.
                folders += [Path()] * (f'"{source.main}:' in text)
                for module in () if source.installed else source.modules.values():
                    files |= {parent / module.path: module.text.encode() for parent in folders}
            manifest["spec"], manifest["sources"] = tomllib.loads(text), sources
            is_smoke = any(config.get("smoke") for config in self._configs.values())
            spec = Path(self._study.removesuffix("-smoke" if is_smoke else "") + ".toml")
            self._private.refuse_in_values(manifest["spec"], f"The spec {spec}")
            yield from files.items()
            yield spec, text.encode()
            yield Path("README.txt"), self._readme(spec, is_smoke).encode()
        self._private.refuse_in_values(manifest["runs"], self._store.manifest(self._study))
        yield self._inside.manifest(self._study), checked_json(manifest)

    def _restated(self, spec: dict[str, Any]) -> dict[str, Any]:
        finished = [run for run in self._manifest["runs"] if run["id"] in self._configs]
        spec, unstated = restated(spec, [(run, self._configs[run["id"]]) for run in finished])
        if unstated:
            self._note(
                f"The spec leaves {', '.join(unstated)} to the defaults, because no one value "
                "fits a whole arm. If those defaults have changed, a rerun gets other ids."
            )
        return spec

    def _readme(self, spec: Path, is_smoke: bool) -> str:
        rerun = ["oml-run", str(spec), *["--smoke"] * is_smoke, "--results", "again"]
        return (
            f"{self._study}: results of {provenance.DISTRIBUTION}.\n"
            f"{self._private.removed(self._manifest['description'])}\n\n"
            f"Draw the figures and tables:  oml-analyze {RESULTS}\n"
            f"Run the study again:          {shlex.join(rerun)}\n"
            f"Check these files:            sha256sum --check {SUMS}\n\n"
            "versions.json lists what made the results. Data sets aren't included: name their "
            "folder with --data.\nNor are any files that the study's own code reads.\n"
        )
