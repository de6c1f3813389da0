"""Tiny backbones of many families, saved as their makers do, against their own library."""

import json
import pickle
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from PIL import Image
from torch import nn
from torch.testing import assert_close

from oml_runner.core.errors import InputError, OmlError
from oml_runner.io import backbones
from oml_runner.layers.backbone import Backbone
from oml_runner.layers.base import TensorSpec
from support.problems import make_config, seeded

COMMIT = "ef" * 20
IMAGES = torch.rand(3, 3, 32, 32, generator=seeded())
BLOCKS = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
VISION = BLOCKS | {"image_size": 32, "patch_size": 8}
TOWERS = {"vision_config": VISION, "text_config": BLOCKS | {"vocab_size": 10}}
STAGES = {"hidden_sizes": [4, 4, 4, 8], "depths": [1] * 4}
SIZES = {
    "CLIP": TOWERS | {"projection_dim": 6},
    "Siglip": TOWERS,
    "ConvNext": STAGES,
    "ResNet": STAGES | {"embedding_size": 4},
    "Swin": {"embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2, "image_size": 32},
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OML_CACHE", str(tmp_path))
    return tmp_path / "backbones" / COMMIT


def made(family, head="Model", **more):
    """All its weights are drawn, so that a skipped normalisation shows."""
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES.get(family, VISION), **more)
    model = getattr(transformers, family + head)(config).eval()
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.4)
    return model.requires_grad_(False)


def layer(**settings):
    return Backbone(kind="backbone", name="lab/tiny", commit=COMMIT, **settings)


def features(images=IMAGES, **settings):
    backbone, inputs = layer(**settings), TensorSpec(tuple(images.shape[1:]))
    found = backbone.build(inputs, "torch", (0,)).eval()(images)
    assert backbone.summary(inputs).output.shape == found.shape[1:]
    return found


@pytest.mark.parametrize(
    "family", ["ConvNext", "ResNet", "Swin", "Beit", "Dinov2", "CLIPVision", "SiglipVision"]
)
def test_the_features_are_the_models_pooled_output(family, folder):
    (model := made(family)).save_pretrained(folder)
    assert_close(features(), model(IMAGES).pooler_output.flatten(1))


@pytest.mark.parametrize("family", ["ViT", "Beit", "ConvNext", "Swin"])
def test_the_features_are_what_the_models_classifier_reads(family, folder):
    (model := made(family, "ForImageClassification")).save_pretrained(folder)
    assert_close(model.classifier(features()), model(IMAGES).logits)


def test_a_dense_pooler_is_left_out_although_the_file_has_it(folder):
    (model := made("ViT")).save_pretrained(folder)
    assert_close(features(), model(IMAGES).last_hidden_state[:, 0])


def test_a_pooler_that_the_file_lacks_is_left_out(folder):
    model = made("Beit")
    model.pooler = None
    model.save_pretrained(folder)
    assert_close(features(), model(IMAGES).last_hidden_state[:, 0])


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_two_towers_give_their_image_features(family, frozen, folder):
    (model := made(family)).save_pretrained(folder)
    expected = model.get_image_features(IMAGES)
    assert_close(features(frozen=frozen), getattr(expected, "pooler_output", expected))
    assert features(frozen=frozen, resize=48).isfinite().all()
    of_images = [w for name, w in model.named_parameters() if name.startswith("vis")]
    assert layer().summary(TensorSpec((3, 32, 32))).weights == sum(w.numel() for w in of_images)


@pytest.mark.parametrize("family", ["CLIP", "Siglip", "Dinov2", "ConvNext"])
def test_the_mean_and_the_class_token_are_normalised_once(family, folder):
    (model := made(family)).save_pretrained(folder)
    tower = getattr(model, "vision_model", model)
    outputs = tower(IMAGES)
    mean, first = outputs.last_hidden_state.mean(1), outputs.pooler_output
    if family == "CLIP":
        mean = tower.post_layernorm(mean)
    assert_close(features(tokens="mean"), first if family == "ConvNext" else mean)
    assert_close(features(tokens="first"), mean if family == "Siglip" else first)


def save_preprocessor(folder, side):
    settings = {"size": side, "image_mean": [0.2, 0.5, 0.6], "image_std": [0.3, 0.2, 0.4]}
    settings["image_processor_type"] = "ViTImageProcessor"
    (folder / backbones.PREPROCESSOR).write_text(json.dumps(settings))
    return transformers.AutoImageProcessor.from_pretrained(folder)


@pytest.mark.parametrize("channels", [1, 3])
def test_images_are_normalised_as_by_the_models_processor(channels, folder):
    (model := made("Dinov2")).save_pretrained(folder)
    pixels = (255 * IMAGES[:, :channels]).byte()
    pictures = [Image.fromarray(p.permute(1, 2, 0).squeeze(2).numpy()) for p in pixels]
    prepared = save_preprocessor(folder, 32)([p.convert("RGB") for p in pictures])["pixel_values"]
    expected = model(torch.stack([torch.as_tensor(image) for image in prepared])).pooler_output
    assert_close(features(pixels / 255, normalize=True), expected)
    assert_close(features(normalize=False), model(IMAGES).pooler_output)


def test_images_get_the_size_of_the_models_processor(folder):
    made("Dinov2").save_pretrained(folder)
    save_preprocessor(folder, 48)
    assert torch.equal(features(), features(resize=48))
    assert not torch.allclose(features(), features(resize=0))


@pytest.mark.parametrize(
    "stated", [{}, {"mean": [0.5]}, {"std": [0.5]}, {"pixel_scale": 2.0}], ids=str
)
def test_only_plain_pixels_are_normalised_unasked(stated):
    dataset = make_config("images", dataset=stated).dataset
    assert layer().reading(dataset.input_settings).normalize is (not stated)
    assert layer(normalize=False).reading(dataset.input_settings).normalize is False


class HubError(Exception):
    def __init__(self, status):
        self.response = type("Response", (), {"status_code": status})


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """Returns the folder that stands for the model's repository."""

    def download(name, file, revision, local_dir):
        (local_dir / ".cache").mkdir(parents=True, exist_ok=True)
        if not (repository / file).exists():
            raise HubError(404 if repository.exists() else 503)
        shutil.copy(repository / file, local_dir)

    repository = tmp_path / "repository"
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return repository


def test_weights_in_several_files_are_all_fetched(hub, folder):
    (model := made("Dinov2")).save_pretrained(hub, max_shard_size=2000)
    layer().fetch()
    shutil.move(hub, hub.with_name("offline"))
    assert_close(features(), model(IMAGES).pooler_output)
    _, second, *_ = folder.glob("model-*.safetensors")
    second.unlink()
    with pytest.raises(OmlError, match="aren't there"):
        features()


def test_pickled_weights_are_read(hub):
    (model := made("Dinov2")).config.save_pretrained(hub)
    torch.save(model.state_dict(), hub / "pytorch_model.bin")
    layer().fetch()
    assert_close(features(), model(IMAGES).pooler_output)


def test_pickled_code_is_refused_and_does_not_run(hub, tmp_path):
    class Code:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    made("Dinov2").config.save_pretrained(hub)
    (hub / "pytorch_model.bin").write_bytes(pickle.dumps(Code(), 2))
    layer().fetch()
    with pytest.raises(InputError, match="weights can't be read"):
        features()
    assert not (tmp_path / "ran").exists()


def test_an_index_that_points_elsewhere_is_refused(hub):
    hub.mkdir()
    (hub / "model.safetensors.index.json").write_text('{"weight_map": {"w": "../other"}}')
    with pytest.raises(InputError, match="that lie beside it"):
        layer().fetch()


def test_a_hub_that_is_down_is_not_taken_for_a_model_without_preprocessing(hub):
    made("Dinov2").save_pretrained(hub)
    backbones.download("lab/tiny", COMMIT, backbones.CONFIG)
    shutil.rmtree(hub)
    with pytest.raises(InputError, match=r"preprocessor_config\.json .* can't be downloaded"):
        layer().summary(TensorSpec((3, 32, 32)))
