"""`shunter service …`"""

from typing import Annotated

import typer

from shunter.base.errors import SetupError

from .output import group, show

app = group("Run Shunter under systemd.")


@app.command()
def install(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The gateway's port.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a unit that differs.")] = False,
) -> None:
    """Write a user unit that runs `shunter up` with this config and this data folder."""
    from shunter.config.loading import load_config
    from shunter.local import systemd

    text, path = systemd.unit(load_config(), port), systemd.unit_path()
    try:
        if not force and path.exists() and path.read_bytes() != text.encode():
            raise SetupError(f"{path} exists, and differs. Replace it with --force.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}.") from None
    show(f"Wrote {path}.")
    show(f"Put keys and other variables, as NAME=VALUE, in {systemd.secrets_path()}.")
    show("To start it now, and whenever the machine starts:")
    show("  systemctl --user daemon-reload && systemctl --user enable --now shunter")
    show("  loginctl enable-linger")


@app.command()
def uninstall() -> None:
    """Stop the service, and remove its unit. The config and the data stay."""
    import shutil
    import subprocess

    from shunter.base.paths import cache_dir, config_file, data_dir
    from shunter.local import systemd

    if not (path := systemd.unit_path()).exists():
        show(f"There is no unit at {path}.")
        return

    def systemctl(*words: str) -> bool:
        argv = [shutil.which("systemctl") or "false", "--user", *words]
        return subprocess.run(argv, capture_output=True).returncode == 0

    stopped = systemctl("stop", path.name)
    try:
        systemd.enabling_link().unlink(missing_ok=True)
        path.unlink()
    except OSError as error:
        raise SetupError(f"Can't remove {error.filename}: {error.strerror}.") from None
    systemctl("daemon-reload")
    show(f"Removed {path}.")
    if not stopped:
        show("systemd did not answer. If Shunter runs: systemctl --user stop shunter")
    show(f"The config stays in {config_file()}.")
    show(f"The data stays in {data_dir()}, and the downloads in {cache_dir()}.")
    show("If Shunter had Ollama's port, remove OLLAMA_HOST from Ollama's service, and restart it.")
