"""The systemd unit that runs `shunter up` for this user."""

import json
import os
import sys
from pathlib import Path

import platformdirs

from shunter.base.paths import cache_dir, config_file, data_dir
from shunter.config.root import Config

_SERVERS_STOP_SECONDS = 60


def unit_path() -> Path:
    return platformdirs.user_config_path("systemd") / "user" / "shunter.service"


def enabling_link() -> Path:
    """What `systemctl --user enable` makes."""
    return unit_path().parent / "default.target.wants" / unit_path().name


def secrets_path() -> Path:
    return config_file().with_name("shunter.env")


def unit(config: Config, port: int | None) -> str:
    """It has this shell's paths, and none of its secrets."""
    variables = {"SHUNTER_DATA_DIR": data_dir(), "SHUNTER_CACHE_DIR": cache_dir()}
    variables |= {"SHUNTER_CONFIG": config_file()} if os.environ.get("SHUNTER_CONFIG") else {}
    assigned = [f"{name}={value}" for name, value in variables.items()]
    assigned.append(f"PATH={os.environ.get('PATH', os.defpath)}")
    shunter = f"{_quoted(sys.executable)} -P -m shunter"
    # The gateway waits for its callers, and then the workers for their writes.
    stop_seconds = config.stop_seconds + 2 * config.stop_write_seconds + _SERVERS_STOP_SECONDS
    lines = [
        "[Unit]",
        "Description=Shunter",
        "",
        "[Service]",
        "Type=exec",
        *_install_step(),
        f"ExecStart={shunter} up --no-link{f' --port {port}' if port else ''}",
        f"ExecReload={shunter} reload",
        *(f"Environment={_quoted(each)}" for each in assigned),
        f"EnvironmentFile=-{str(secrets_path()).replace('%', '%%')}",
        "Restart=on-failure",
        "RestartSec=5",
        "# Shunter restarts its own processes, and stops the workers before the servers.",
        "OOMPolicy=continue",
        "KillMode=mixed",
        f"TimeoutStopSec={stop_seconds:.0f}",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def _install_step() -> list[str]:
    """In a checkout, an update of the code may need other packages."""
    setup = Path(sys.prefix).with_name("scripts") / "setup"
    if not (
        setup.is_file() and Path(__file__).is_relative_to(Path(sys.prefix).parent / "services")
    ):
        return []
    return [
        f"ExecStartPre={_quoted(sys.executable)} {_quoted(str(setup))} run",
        "TimeoutStartSec=1800",
    ]


def _quoted(word: str) -> str:
    """JSON's escapes are among those of systemd."""
    return json.dumps(word, ensure_ascii=False).replace("%", "%%")
