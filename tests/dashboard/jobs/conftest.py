import pytest

from tests.dashboard.jobs.training import Training


@pytest.fixture
def job(client_with, clock):
    return Training(client_with("agent"), clock)


@pytest.fixture
def tell(client_with):
    """Speaks as a scheduler."""
    client = client_with("scheduler")

    def tell(status=200, **news):
        response = client.post("/api/v1/scheduler", news, content_type="application/json")
        assert response.status_code == status, response.content
        return response.json()

    return tell
