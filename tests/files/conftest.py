import pytest

from tests.support.command import relay


@pytest.fixture
def ask(upstream):
    def ask(*arguments, model="openai-compatible:m", **options):
        return relay("run", "ask", "-m", model, "--base-url", upstream.url, *arguments, **options)

    return ask
