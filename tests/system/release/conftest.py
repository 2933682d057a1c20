import pytest

from tests.system.release.releases import RELEASES, install


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """Each release in turn. `release.server(folder, *database.flags)` serves its code."""
    return install(RELEASES[request.param], tmp_path_factory.mktemp(request.param))
