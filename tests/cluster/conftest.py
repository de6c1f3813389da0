import pytest

from cluster.one_node import lacking, one_node
from jobs.project import Project
from support.commands import wait_until
from support.needs import need


def _started(*, accounting):
    absent = lacking(accounting=accounting)
    need(not absent, f"a one-node SLURM, and lacks {', '.join(absent)}")
    return one_node(accounting=accounting, max_array=6)


@pytest.fixture(scope="session")
def _plain():
    with _started(accounting=False) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _accounted():
    with _started(accounting=True) as cluster:
        cluster.run("sacctmgr", "-i", "add", "account", "small")
        cluster.run("sacctmgr", "-i", "add", "user", "root", "account=small", "MaxSubmitJobs=3")
        yield cluster


def _emptied_afterwards(cluster):
    yield cluster
    if arrays := set(cluster.queue("%F").values()):
        cluster.run("scancel", *arrays)
        wait_until(lambda: not cluster.queue(), "the queue is empty")


@pytest.fixture
def plain(_plain):
    """A cluster without accounting, and so without sacct."""
    yield from _emptied_afterwards(_plain)


@pytest.fixture
def accounted(_accounted):
    yield from _emptied_afterwards(_accounted)


@pytest.fixture
def cluster(request):
    """The plain cluster, unless the test is parametrized with another."""
    return request.getfixturevalue(getattr(request, "param", "plain"))


@pytest.fixture
def project(tmp_path, cluster):
    return Project(tmp_path, **cluster.variables)
