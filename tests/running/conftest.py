import pytest

from running.project import TINY_IMAGES, Project
from support.images import write_omniglot


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "mes études 100%s ~")


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The numbers of the tiny study when nothing goes wrong."""
    project = Project(tmp_path_factory.mktemp("undisturbed"))
    assert project.work() == [0]
    return project.numbers()


@pytest.fixture(scope="session")
def small_omniglot(tmp_path_factory):
    """12 training, 6 validation and 6 test classes."""
    return write_omniglot(tmp_path_factory.mktemp("omniglot"))


@pytest.fixture
def images(project, small_omniglot):
    return Project(project.folder, TINY_IMAGES, data=small_omniglot)
