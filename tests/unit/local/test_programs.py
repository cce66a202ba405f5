import tempfile
from pathlib import Path

from shunter.local import programs


def test_a_cache_linked_from_a_private_folder_is_used_by_its_real_path(tmp_path, monkeypatch):
    """Under root PostgreSQL runs as `nobody`, who can't follow such a link."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        disk = Path(name).resolve()
        disk.chmod(0o755)
        prefix = disk / "programs" / "postgresql-18"
        prefix.mkdir(parents=True)
        (prefix / ".complete").touch()
        (tmp_path / "cache").symlink_to(disk)
        monkeypatch.setenv("SHUNTER_CACHE_DIR", str(tmp_path / "cache"))

        assert programs.postgres_bin(print) == prefix / "bin"
