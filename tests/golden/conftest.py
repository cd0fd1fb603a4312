import pytest


@pytest.fixture(autouse=True)
def uncompiled(no_cubins):
    pass


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Every one of our golden files can be run here."""
    try:
        return (yield)
    except pytest.skip.Exception as reason:
        pytest.fail(str(reason))
