"""A tiny pretrained model, from a stand-in for the hub on loopback."""

import hashlib
import itertools
import os
import re
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_allclose

from oml_runner import load_encoder
from oml_runner.core.errors import InputError
from oml_runner.nn import backbone
from oml_runner.nn.preprocessing import Preprocessing
from oml_runner.study.planning.work import STOPPED_STATUS
from oml_runner.study.storage.results import read_result
from support.images import prepared, write_cifar100

COMMIT = "ab" * 20


def layer(**more):
    settings = "".join(f", {key}={value}" for key, value in more.items())
    return f"{{kind='backbone', name='lab/tiny', commit='{COMMIT}', resize=12{settings}}}"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
    model = Dinov2Model(Dinov2Config(image_size=16, initializer_range=0.3, **sizes)).eval()
    root = tmp_path_factory.mktemp("hub")
    model.save_pretrained(folder := root / "lab" / "tiny" / "resolve" / COMMIT)
    return model, root, folder


@pytest.fixture
def cached(published, images, tmp_path, monkeypatch):
    monkeypatch.setenv("OML_CACHE", str(tmp_path / "cache"))
    shutil.copytree(published[2], tmp_path / "cache" / "backbones" / COMMIT)
    return images


class Hub(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest()[:40])
        super().end_headers()

    def log_message(self, *_):
        self.server.asked.append(Path(self.path).name)


def test_a_dry_run_fetches_only_the_config_and_a_run_the_weights(published, images, tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(Hub, directory=published[1])) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        environment |= {"OML_CACHE": str(tmp_path / "cache")}
        try:
            images.oml_run("--set", f"model.encoder=[{layer()}]", "--dry-run", env=environment)
            assert "model.safetensors" not in server.asked
            images.oml_run("--set", f"model.encoder=[{layer()}]", env=environment)
        finally:
            server.shutdown()
    assert server.asked.count("model.safetensors") == 2, "its headers and its content, once"


def test_a_frozen_one_gives_the_models_features_and_encodes_each_image_once(
    published, cached, monkeypatch
):
    encoded, features = [], backbone._features

    def counted(model, images, *options):
        encoded.extend(image.numpy().tobytes() for image in images if not image.is_meta)
        return features(model, images, *options)

    monkeypatch.setattr(backbone, "_features", counted)
    overrides = [f"model.encoder=[{layer()}]", "seeds=[0, 1]", "online.lda.kind=lda"]
    assert cached.work(*overrides, "pretrain.none.kind=scratch") == [0] * 4
    assert len(encoded) == 24 * 20

    dataset = cached.plan(*overrides).study.points[0].config.dataset
    data = prepared(dataset, cached.data)[1]
    images = torch.cat(
        [torch.tensor(data.inputs[20 * c : 20 * c + 20]) for c in data.splits["train"]]
    )
    images = images[torch.linspace(0, 239, 20, dtype=torch.float64).long()] / 255
    large = torch.nn.functional.interpolate(images, 12, mode="bicubic", antialias=True)
    expected = published[0](large.expand(-1, 3, -1, -1)).pooler_output.detach()
    assert_allclose(load_encoder(cached.store.root, "oml seed=1")(images), expected, atol=1e-5)
    stored = read_result(cached.store.result(cached.ids(*overrides)[1])).arrays
    assert_allclose(stored["mean_activation"], expected.mean(0), atol=1e-5)


def test_the_models_mean_and_std_apply_once_whoever_states_them(cached, tmp_path):
    settings = '{"image_processor_type": "ViTImageProcessor", "image_mean": 0.3, "image_std": 0.2}'
    (tmp_path / "cache" / "backbones" / COMMIT / "preprocessor_config.json").write_text(settings)

    def mean_features(*more, **options):
        arms = (f"model.encoder=[{layer(**options)}]", "pretrain.none.kind=scratch", *more)
        assert cached.work(*arms, only=["none"]) == [0]
        run = next(r for u in cached.plan(*arms).units for r in u.runs if "none/" in r.label)
        return read_result(cached.store.result(run.id)).arrays["mean_activation"]

    unasked = mean_features()
    assert_allclose(mean_features("dataset.mean=[0.3]", "dataset.std=[0.2]"), unasked, atol=1e-4)
    assert abs(mean_features(normalize="false") - unasked).max() > 0.01


def test_the_manuals_recipe_runs(cached):
    manual = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")
    recipe = next(block for block in manual.split("```") if 'kind = "backbone"' in block)
    cached.text = re.sub(r"\b[0-9a-f]{40}\b", COMMIT, recipe.removeprefix("toml"))
    cached.data = write_cifar100(cached.folder / "cifar100", images=2)
    few = {"train_samples": 2, "test_samples": 2, "streams": 2, "representation_samples": 8}
    assert cached.work(*(f"evaluation.{key}={value}" for key, value in few.items())) == [0]


def test_one_that_is_not_frozen_trains(published, cached):
    assert cached.work(f"model.encoder=[{layer(frozen='false')}]", "pretrain.oml.lr=0.01") == [0]
    trained = load_encoder(cached.store.root, "oml").layers[0].module
    moved = (trained.layernorm.weight - published[0].layernorm.weight).abs().max()
    assert 0 < moved < 0.1


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("ViTMAE", {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}),
        ("Swin", {"embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2}),
    ],
)
def test_the_features_repeat_and_depend_on_every_patch(name, sizes, tmp_path):
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(image_size=16, patch_size=4, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    encoder, image = (
        backbone.FrozenBackbone(tmp_path, Preprocessing(), "pooled"),
        torch.rand(1, 3, 16, 16),
    )
    assert backbone.measure(tmp_path, (16, 16), "pooled")[0] == 8
    assert torch.equal(encoder(image), encoder(image))
    for row, column in itertools.product(range(0, 16, 4), repeat=2):
        changed = image.clone()
        changed[..., row, column] += 5
        assert not torch.equal(encoder(changed), encoder(image))


def test_weights_under_other_names_are_refused(published, tmp_path):
    from safetensors.torch import save_file

    shutil.copy(published[2] / "config.json", tmp_path)
    renamed = {f"net.{key}": value for key, value in published[0].state_dict().items()}
    save_file(renamed, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=f"lacks {len(renamed)} weights"):
        backbone.TrainedBackbone(tmp_path, Preprocessing(), "pooled")


def test_a_branch_and_an_unknown_model_are_refused(images):
    with pytest.raises(InputError, match=r"encoder\[0\]\.commit: .*A branch"):
        images.plan(f"model.encoder=[{layer().replace(COMMIT, 'main')}]")
    with pytest.raises(
        InputError, match=r"config\.json of lab/tiny at cdcdcdcd can't be downloaded"
    ):
        images.plan(f"model.encoder=[{layer().replace(COMMIT, 'cd' * 20)}]")


def test_a_stop_is_heeded_while_a_data_set_is_being_encoded(published, cached, tmp_path):
    def encoded():
        return len(list(tmp_path.glob("cache/decoded/*/*.npz")))

    arms = (f"model.encoder=[{layer()}]", "pretrain.none.kind=scratch")
    assert cached.work(*arms, only=["none"], stop_when=lambda: encoded() >= 2) == [STOPPED_STATUS]
    assert encoded() == 2
    assert cached.work(*arms, only=["none"]) == [0]
    [result] = map(read_result, cached.store.root.glob("runs/*.nc"))
    assert result.attributes["encoder_parameters"] == published[0].num_parameters()


def test_other_streams_are_not_normalised_twice(cached):
    other = "{kind='omniglot',image_size=8,validation_alphabets=2,mean=[0.3],std=[0.2]}"
    with pytest.raises(InputError, match="backbone already normalises"):
        cached.plan(f"model.encoder=[{layer()}]", f"evaluation.dataset={other}")
