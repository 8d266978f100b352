import os

import pytest


def need(present, what):
    """Skip for want of something that CI installs. In CI, that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("REQUIRE_REAL_PARTS") else pytest.skip)(f"needs {what}")
