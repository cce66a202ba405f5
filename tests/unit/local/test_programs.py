import tempfile
from pathlib import Path

import pytest
from rattler import MatchSpec

from shunter.base.paths import program_dir
from shunter.llm.gguf.launch import conda_package
from shunter.llm.gpu import cards
from shunter.local import programs


@pytest.mark.parametrize(("found", "build"), [((), "cpu"), ((0,), "cuda12")])
def test_the_build_of_llama_cpp_suits_the_machine(monkeypatch, found, build):
    monkeypatch.setattr(cards, "nvidia_cards", lambda: found)
    assert MatchSpec(conda_package()).build == f"{build}*"
    assert program_dir(Path("cache"), conda_package()).name == f"llama.cpp-{build}"


def test_a_cache_linked_from_a_private_folder_is_used_by_its_real_path(tmp_path, monkeypatch):
    """Under root PostgreSQL runs as `nobody`, who can't follow such a link."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        disk = Path(name).resolve()
        disk.chmod(0o755)
        prefix = disk / "programs" / "postgresql-18"
        prefix.mkdir(parents=True)
        (prefix / ".complete-pgvector").touch()
        (tmp_path / "cache").symlink_to(disk)
        monkeypatch.setenv("SHUNTER_CACHE_DIR", str(tmp_path / "cache"))

        assert programs.postgres_bin(print) == prefix / "bin"
