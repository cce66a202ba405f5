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
