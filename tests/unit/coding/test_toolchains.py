"""The installations outside a checkout that its own files name."""

import pytest

from shunter.coding.runners import toolchains


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("PYENV_ROOT", "NVM_DIR", "XDG_CACHE_HOME", "POETRY_CACHE_DIR", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    for folder in ("3.9.1", "3.12.2", "3.12.10", "3.120.0"):
        (tmp_path / ".pyenv" / "versions" / folder).mkdir(parents=True)
    for folder in ("v20.9.0", "v20.11.1", "v22.1.0"):
        (tmp_path / ".nvm" / "versions" / "node" / folder).mkdir(parents=True)
    return tmp_path


def path_for(home, clone, place="/home/me/app"):
    found = toolchains.for_project(clone, type(clone)(place), [])
    return [str(folder.relative_to(home)) for folder in found.path]


@pytest.mark.parametrize(
    ("file", "text", "folders"),
    [
        (".python-version", "3.12\n", [".pyenv/versions/3.12.10/bin"]),
        (".python-version", "\ufeff3.9.1\r\n3.12\r\n", [".pyenv/versions/3.9.1/bin"]),
        (".python-version", "../..", []),
        (".nvmrc", "v20", [".nvm/versions/node/v20.11.1/bin"]),
        (".nvmrc", "lts/*", [".nvm/versions/node/v22.1.0/bin"]),
        (".nvmrc", "18", []),
    ],
)
def test_a_version_file_chooses_among_what_is_installed(home, project, file, text, folders):
    (project / file).write_text(text)
    assert path_for(home, project) == folders


def test_poetrys_environment_is_found_by_the_projects_path(home, project):
    environments = home / ".cache" / "pypoetry" / "virtualenvs"
    for name in ("cleo-i_49kttl-py3.11", "cleo-AAAAAAAA-py3.11"):
        (environments / name).mkdir(parents=True)
    assert path_for(home, project, "/srv/cleo") == [
        ".cache/pypoetry/virtualenvs/cleo-i_49kttl-py3.11/bin"
    ]


def test_cargos_tokens_stay_out(home, project):
    (project / "Cargo.toml").touch()
    found = toolchains.for_project(project, project, [])
    tokens = home / ".cargo" / "credentials.toml"
    assert home / ".cargo" / "registry" in found.caches
    assert not any(tokens.is_relative_to(each) for each in found.visible + found.caches)
