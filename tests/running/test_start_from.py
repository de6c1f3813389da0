"""An encoder that starts from another arm's or from a file, and streams from other data."""

import pytest
import torch

from oml_runner import load_encoder
from oml_runner.core.errors import InputError
from oml_runner.run.slurm.packing import pack
from oml_runner.run.slurm.profile import Profile
from oml_runner.study.storage.results import read_result
from support.commands import TINY_SINE
from support.images import write_image_folder

# The arms come in the wrong order, and learn too slowly to change a weight.
CHAIN = f"""
seeds = [0, 1]
[pretrain.third]
kind = "scratch"
start_from = "second"
[pretrain.second]
kind = "pretraining"
steps = 1
lr = 1e-30
start_from = "oml"
{TINY_SINE}"""


@pytest.fixture
def chain(project):
    project.text = CHAIN
    return project


def weights(project, label):
    return torch.nn.utils.parameters_to_vector(load_encoder(project.store.root, label).parameters())


def test_each_arm_starts_from_its_source_of_the_same_seed_which_trains_once(chain):
    assert chain.work(only=["third"]) == [0, 0]
    trained = chain.stamps("pretrain/*/weights.pt")
    assert len(trained) == 6
    assert not any(chain.work())
    assert chain.stamps("pretrain/*/weights.pt") == trained
    for seed in (0, 1):
        torch.testing.assert_close(*(weights(chain, f"{a} seed={seed}") for a in ("third", "oml")))
    assert not torch.allclose(weights(chain, "third seed=0"), weights(chain, "third seed=1"))


def test_the_source_is_in_the_id_and_its_label_is_not(chain):
    def third(*overrides):
        return chain.plan(*overrides, only=["third"]).units[0].pretraining.id

    assert third("pretrain.oml.steps=6") != third() != third("pretrain.third.start_from=''")
    assert third("pretrain.twin={kind='oml',steps=5}", "pretrain.second.start_from=twin") == third()


def test_a_shared_grid_pairs_up(chain):
    plan = chain.plan("dataset.id_scale={grid=[1, 2]}", "seeds=[0]", only=["second"])
    runs = [unit.pretraining for unit in plan.units]
    assert [run.start_run.config["dataset"]["id_scale"] for run in runs] == [1, 2]


def test_a_rehearsal_accepts_the_starts_that_the_study_does(chain):
    encoder = "pretrain.{}.model.encoder=[{{kind='linear',width={}}}]".format
    widths = [encoder("oml", "{grid=[8,16,32]}"), encoder("second", 16), encoder("third", 16)]
    (unit,) = chain.plan(*widths, only=["second"], smoke=True).units
    assert unit.pretraining.start_run.config["model"]["encoder"][0]["width"] == 16
    with pytest.raises(InputError, match="oml has 2 grid points"):
        chain.plan("pretrain.oml.steps={grid=[10,20]}", smoke=True)


def test_a_failed_source_is_named(chain):
    wild = ["pretrain.oml.inner_lr=1e9", "seeds=[0]"]
    assert chain.work(*wild, only=["second"]) == [1]
    cause = chain.cause(chain.plan(*wild, only=["second"]).units[0].pretraining.id)
    assert cause.startswith("it starts from oml seed=0, which failed: diverged")


def test_jobs_go_in_waves_that_wait_for_what_they_need(chain):
    units = chain.plan("seeds=[0]", "online.adam.kind=adam").units
    first, second, third = (unit.pretraining.id for unit in units)

    def waves(units, done=(), queued=(), **profile):
        return [(len(a.jobs), a.awaited) for a in pack(units, Profile(**profile), done, queued)]

    assert waves(units) == [(1, set()), (1, {first}), (1, {second})]
    assert waves(units[1:], queued=[first]) == [(1, {first}), (1, {second})]
    assert waves(units, done=[first]) == [(2, set()), (1, {second})]
    assert waves(units, evaluations_per_task=1)[1:] == [(2, {first}), (2, {second}), (1, {third})]


@pytest.mark.parametrize(
    ("assignment", "part"),
    [
        ("pretrain.second.start_from=olm", "Did you mean 'oml'?"),
        ("pretrain.second.start_from=~nobody-at-all/a.pt", "there is no file"),
        ("pretrain.oml.start_from=third", "third -> second -> oml -> third"),
        ("pretrain.oml.lr={grid=[0.1, 0.2]}", "oml has 2 grid points"),
        ("pretrain.oml.model.encoder=[{kind='linear',width=3}]", "oml has another encoder"),
        ("pretrain.second.start_from={spec}", "wasn't written by torch.save"),
    ],
)
def test_a_start_that_cannot_be(chain, assignment, part):
    with pytest.raises(InputError, match=r"pretrain\.\w+\.start_from: ") as caught:
        chain.plan(assignment.replace("{spec}", str(chain.spec)))
    assert part in str(caught.value)


def test_a_file_counts_by_its_content_and_must_fit(project):
    project.text = TINY_SINE + "[pretrain.loaded]\nkind = 'scratch'\nstart_from = 'start.pt'"
    project.work("pretrain.loaded.start_from=''", only=["oml"])
    source, file = load_encoder(project.store.root, "oml"), project.folder / "start.pt"
    ids = set()
    for write in (
        lambda: file.write_bytes(next(project.store.root.glob("*/*/weights.pt")).read_bytes()),
        lambda: torch.save(source.state_dict(), file),
    ):
        write()
        assert project.work() == [0]
        assert torch.equal(weights(project, "loaded"), weights(project, "oml"))
        ids.add(project.plan().units[1].pretraining.id)
    assert len(ids) == 2
    torch.save(source.state_dict() | {"layers.1.map.bias": torch.zeros(3)}, file)
    assert project.work() == [1]
    cause = project.cause(project.plan().units[1].pretraining.id)
    assert "layers.1.map.bias is of shape [3] there, and of shape [16] here" in cause


def other_data(project, size=8):
    write_image_folder(project.folder / "pets", list("abcdefghi"), images=20)
    splits = "train=['a'], validation=['[b-e]'], test=['[f-i]']"
    return f"{{kind='image_folder', folder='pets', colour=false, image_size={size}, {splits}}}"


def test_streams_from_another_data_set_reuse_the_pretraining(images):
    dataset = other_data(images)
    start = ["pretrain.oml.dataset.validation_alphabets=0", f"evaluation.dataset={dataset}"]
    assert images.work(*start) == [0]
    transferred = read_result(images.store.result(images.ids(*start)[1]))

    # The same encoder, loaded in a study that has only the other data.
    weights = images.store.weights(images.ids(*start)[0])
    images.name, images.text = "direct", images.text.replace(", validation_alphabets = 2", "")
    images.text = images.text.replace('"oml", steps = 5, remember = 2', '"scratch"')
    direct = [
        f"dataset={dataset}",
        f"pretrain.oml.start_from={weights}",
        "evaluation.frozen_layers=2",
    ]
    assert images.work(*direct) == [0]
    expected = read_result(images.store.result(images.ids(*direct)[1]))
    assert transferred.attributes["data_fingerprint"] == expected.attributes["data_fingerprint"]
    for name in ("test_accuracy", "tuning_score", "mean_activation"):
        assert (transferred.arrays[name] == expected.arrays[name]).all()


def test_the_other_data_must_state_any_other_scaling(images):
    scaled = [f"evaluation.dataset={other_data(images)}", "dataset.pixel_scale=255"]
    with pytest.raises(InputError, match=r"evaluation\.dataset\.pixel_scale: isn't inherited"):
        images.plan(*scaled)
    assert images.plan(*scaled, "evaluation.dataset.pixel_scale=1").units


def test_the_other_data_is_in_the_evaluations_id_and_is_checked(images):
    assignment = f"evaluation.dataset={other_data(images)}"
    plain, before = images.ids(), images.ids(assignment)
    (images.folder / "pets" / "a" / "a_000.png").unlink()
    assert plain[0] == before[0]
    assert len({plain[1], before[1], images.ids(assignment)[1]}) == 3
    for overrides, message in (
        ([f"evaluation.dataset={other_data(images, 9)}"], r"evaluation\.dataset: has classes with"),
        ([assignment, "evaluation.learned=[5]"], "the 4 test classes are too few"),
        ([assignment, "evaluation.dataset.test=['z']"], r"evaluation\.dataset\.test: 'z' matches"),
        ([assignment, "evaluation.dataset.color=true"], "Did you mean 'colour'"),
    ):
        with pytest.raises(InputError, match=message):
            images.plan(*overrides)
