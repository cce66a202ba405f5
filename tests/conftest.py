import gc
import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from shunter.local import folder

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    f"tests.support.{name}"
    for name in (
        "servers",
        "hub",
        "mcp",
        "ollama",
        "stack",
        "system",
        "coding",
        "kubernetes",
        "browser",
        "wires",
    )
]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# By default each logged exception is drawn with all its locals, which stalls the loop for seconds.
_PLAIN = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
structlog.configure(processors=[*structlog.get_config()["processors"][:-1], _PLAIN])


def pytest_configure():
    """A free port is bound only later, so processes that test side by side choose apart."""
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        count = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        folder._PORTS = range(10300 + int(worker.removeprefix("gw")), folder._PORTS.start, count)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow suites")
    parser.addoption(
        "--containers", action="store_true", help="take the integration servers from Docker"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if _slow(item)])
        items[:] = [item for item in items if not _slow(item)]


def _slow(item):
    return any(mark.name in ("slow", "long") for mark in item.iter_markers())


def pytest_collection_finish():
    """Otherwise each full collection walks all that was imported, and stalls the loop."""
    gc.freeze()


@pytest.fixture(autouse=True)
def no_settings_of_this_machine(monkeypatch, tmp_path):
    """No test sees the developer's config, data or keys. The download cache is shared."""
    for name in os.environ:
        if name.endswith("_API_KEY") or (name.startswith("SHUNTER_") and "CACHE" not in name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("SHUNTER_DATA_DIR", str(tmp_path / "data"))


@pytest.fixture
def project(tmp_path):
    """A small project's folder."""
    folder = tmp_path / "app"
    (folder / "src").mkdir(parents=True)
    (folder / "README.md").write_text("# App\nIt keeps bees.\n")
    (folder / "notes.txt").write_text("The hive code is 4711.\n")
    (folder / "src" / "hive.py").write_text("def count_bees():\n    return 42\n")
    return folder
