"""`oml-run` on this machine, from a spec to run files."""

import json
import os
import resource
from importlib import metadata

import pytest
import xarray as xr

from oml_runner.study.storage import provenance
from running.project import TINY_IMAGES, Project, on_one_core
from support.commands import run


def test_a_failed_run_leaves_the_others_to_finish(project):
    diverging_first = ["--set", "pretrain.oml.lr={grid=[1e30,0.003]}"]
    said = project.oml_run(*diverging_first, expect=1).stderr
    assert "Failed: oml lr=1e+30 seed=0: diverged" in said
    assert not project.plan().missing()
    finished = project.stamps("runs/*") | project.stamps("pretrain/*/*")
    assert "nothing to do" in project.oml_run().stderr
    assert project.stamps("runs/*") | project.stamps("pretrain/*/*") == finished


def test_an_image_study_from_another_folder_gives_self_describing_files(images, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "random.py").write_text("raise SystemExit('a module was shadowed')")
    home = {"HOME": str(images.folder)}
    arguments = [os.path.relpath(images.spec, elsewhere), "--results", "~/results", "--device=cpu"]
    environment = os.environ | home | {"OML_DATA": str(images.data)}
    run("oml-run", *arguments, cwd=elsewhere, env=environment, preexec_fn=on_one_core)

    unit = images.plan().units[0]
    with xr.open_dataset(images.store.result(unit.evaluations[0].id)) as result:
        assert result.test_accuracy.sizes == {"learned": 2, "stream": 3}
        assert result.tuning_score.sizes == {"learned": 2, "candidate": 2, "tuning_stream": 2}
        assert list(result.candidate_lr) == [0.03, 0.003]
        assert all({"long_name", "units"} <= v.attrs.keys() for v in result.variables.values())
        about = result.attrs
    assert json.loads(about["config"]) == unit.evaluations[0].config
    assert json.loads(about["versions"])["torch"] == metadata.version("torch")
    assert about["commit"].removesuffix("-dirty") == provenance.commit().removesuffix("-dirty")
    assert about["data_fingerprint"] == (
        unit.evaluations[0].fingerprint or unit.pretraining.fingerprint
    )
    assert about["images_seen"] == 5 * (3 * (5 + 5) + 2)
    assert (about["format_version"], about["used_test_images"]) == (2, 0)
    assert about["device"].startswith("cpu")
    assert about["wall_seconds"] > 0


def test_real_omniglot_is_learned_well_above_chance(tmp_path, real_omniglot):
    project = Project(tmp_path, TINY_IMAGES, data=real_omniglot)
    overrides = ["dataset.image_size=28", "evaluation.learned=[10]", "online.sgd.kind=oracle"]
    project.oml_run(*(f"--set={override}" for override in overrides))
    with xr.open_dataset(project.store.result(project.ids(*overrides)[1])) as result:
        assert result.test_accuracy.mean() > 0.2


def test_a_dry_run_neither_writes_nor_downloads(tmp_path, small_omniglot):
    mirror = {"OML_OMNIGLOT_URL": small_omniglot.as_uri(), "OML_CACHE": str(tmp_path / "cache")}
    arguments = ["omniglot_srnn_beta", "--dry-run", "--json"]
    done = run("oml-run", *arguments, cwd=tmp_path, env=os.environ | mirror)
    assert "isn't here yet" in done.stderr
    assert json.loads(done.stdout)["pretrainings"] == {"new": 15, "queued": 0, "done": 0}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--set", "pretrain.oml.stps=1"], "Did you mean 'steps'?"),
        (["--set", "evaluation.learned=[7]"], "classes are too few"),
        (["--only", "olm"], "Did you mean 'oml'?"),
        (["--results", "/dev/null/results"], "Can't write results"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_writes_nothing(images, arguments, expected):
    done = images.oml_run(*arguments, expect=2)
    (message,) = (line for line in done.stderr.splitlines() if not line.startswith("Note:"))
    assert expected in message
    assert done.stdout == ""
    assert list(images.folder.iterdir()) == [images.spec]


def test_a_full_disk_and_a_damaged_file_are_named_to_the_user(project):
    def with_little_room():
        on_one_core()
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    wide = "dataset.ids=500"
    weights = project.store.weights(project.ids(wide)[0])
    weights.parent.mkdir(parents=True)
    weights.write_bytes(b"cut short")
    # Under the limit, Python would leave truncated bytecode files for later runs to trip on.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    said = project.oml_run("--set", wide, expect=1, preexec_fn=with_little_room, env=environment)
    assert f"{weights} is damaged" in said.stderr
    assert f"no room to write {weights}" in said.stderr
    assert project.work(wide) == [0]
