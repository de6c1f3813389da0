import pytest

from oml_runner.core.errors import InputError
from oml_runner.study.spec.study import expand
from support.commands import TINY_SINE, write_spec


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def study():
    """Expand a spec's text with `--set` assignments."""

    def expanded(*overrides, text=TINY_SINE, smoke=False):
        return expand(write_spec(".", text), overrides, smoke=smoke)

    return expanded


@pytest.fixture
def refusal(study):
    """The message that such a spec is refused with."""

    def message(*overrides, text=TINY_SINE):
        with pytest.raises(InputError) as caught:
            study(*overrides, text=text)
        return str(caught.value)

    return message
