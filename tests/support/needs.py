import os

import pytest


def need(available, what):
    """Skip a test whose prerequisite is absent. Where all tests are required, fail it instead."""
    if available:
        return
    if os.environ.get("OML_TEST_REQUIRE_ALL"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")
