"""The users' own coding tools, installed once into the download cache."""

import os
import subprocess
import sys

from uv import find_uv_bin

from shunter.base.locks import locked
from shunter.base.paths import cache_dir
from shunter.local import agents

from .node import node_modules
from .system import for_downloads

CODEX = "openai-codex-cli-bin==0.173.0"
QUIET_CODEX = (
    "check_for_update_on_startup = false\n"
    "[analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n"
)
QUIET = dict.fromkeys(
    [
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_AUTOUPDATER",
        "OPENCODE_DISABLE_AUTOUPDATE",
        "OPENCODE_DISABLE_MODELS_FETCH",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS",
        "OPENCODE_DISABLE_LSP_DOWNLOAD",
        "OPENCODE_DISABLE_SHARE",
    ],
    "1",
)


def codex():
    folder = cache_dir() / "programs" / CODEX.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent / "codex.lock"):
        if not (folder / ".complete").exists():
            uv = [
                find_uv_bin(),
                "--quiet",
                "--native-tls",
                "pip",
                "install",
                "--python",
                sys.executable,
            ]
            env = {"PATH": os.defpath, "UV_NO_CACHE": "1", **for_downloads()}
            subprocess.run([*uv, "--target", folder, CODEX], check=True, env=env)
            (folder / ".complete").touch()
    return next(path for path in folder.rglob("codex") if path.is_file())


def claude():
    return next(
        path for path in agents.install("claude-code", print).rglob("claude") if path.is_file()
    )


def opencode():
    modules = node_modules("opencode-ai@1.19.5")
    return min(modules.glob("opencode-linux-*/bin/opencode"), key=lambda path: len(str(path)))
