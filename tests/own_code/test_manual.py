"""The examples and the manual's recipes, followed to the letter."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

import oml_runner
from oml_runner.study.spec import shipped
from oml_runner.study.storage.results import read_result
from running.project import TINY_IMAGES, Project
from support.commands import run
from support.images import write_image_folder, write_mnist, write_omniglot
from support.manual import RELEASED_DOCS, sections

CHECKOUT = Path(__file__).parents[2]
EXTENDING = (CHECKOUT / "docs" / "extending.md").read_text(encoding="utf-8")


def blocks(text):
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


RECIPES = {
    section.partition("\n")[0]: blocks(section)
    for section in re.split(r"^#+ (?=[A-Z])", EXTENDING, flags=re.MULTILINE)
    if blocks(section)
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_mnist((folder := tmp_path_factory.mktemp("data")) / "mnist")
    return write_omniglot(folder, background=10, evaluation=3, characters=4)


def is_as_released(title):
    """Return whether tests/released_docs runs these very programs already."""
    examples = re.findall(r"oml-specs copy (\w+)", "".join(text for _, text in RECIPES[title]))
    files = [f"examples/{name}.{suffix}" for name in examples for suffix in ("py", "toml")]
    return RECIPES[title] == sections(RELEASED_DOCS / "extending.md").get(title) and all(
        (CHECKOUT / file).read_bytes() == (RELEASED_DOCS / file).read_bytes() for file in files
    )


@pytest.mark.parametrize("title", [title for title in RECIPES if not is_as_released(title)])
def test_a_recipe_of_extending(title, tmp_path, data):
    environment, checked = os.environ | {"OML_DATA": str(data)}, 0
    for language, text in RECIPES[title]:
        first, _, rest = text.partition("\n")
        if language == "sh":
            for line in text.splitlines():
                run(*shlex.split(line), cwd=tmp_path, env=environment)
        elif quoted := re.fullmatch(r"# from (\S+)", first):
            assert rest.strip() in (CHECKOUT / quoted[1]).read_text(encoding="utf-8")
            checked += 1
        else:
            if first.startswith("# runner/"):
                shutil.copytree(
                    Path(oml_runner.__file__).parent, tmp_path / "runner" / "oml_runner"
                )
                shutil.copytree(CHECKOUT / "specs", tmp_path / "specs")
                environment["PYTHONPATH"] = str(tmp_path / "runner")
            (tmp_path / first.removeprefix("# ")).write_text(text, encoding="utf-8")
    results = [read_result(path) for path in tmp_path.glob("results/runs/*.nc")]
    assert results or (checked and "sh" not in dict(RECIPES[title]))
    assert not any(result.arrays["diverged"].any() for result in results)


@pytest.mark.parametrize("name", shipped.names("examples"))
def test_every_example_is_short_and_has_a_recipe(name):
    assert len((shipped.folder("examples") / f"{name}.py").read_text().splitlines()) <= 30
    assert f"oml-specs copy {name}\noml-run {name}.toml --smoke" in EXTENDING


def test_the_recipe_for_a_folder_of_images(tmp_path):
    dataset = dict(blocks((CHECKOUT / "docs" / "data.md").read_text(encoding="utf-8")))["toml"]
    names = [f"{animal}_{n}" for animal in ("cat", "bird", "dog") for n in range(4)]
    write_image_folder(tmp_path / "pets", [*names, "rabbit"], images=20)
    rest = TINY_IMAGES.split("\n", 2)[2]
    assert Project(tmp_path, rest + dataset).work("dataset.image_size=8") == [0]
