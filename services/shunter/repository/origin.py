"""The repository that a project's mirror fetches from and pushes to."""

import asyncio
import base64
import shlex
from pathlib import Path

from shunter.base.text import storable
from shunter.config.projects import ProjectConfig
from shunter.config.secrets import for_downloads

from .git import GitError, git

FETCHED = "refs/fetched/base"
TAGS = "+refs/tags/*:refs/tags/*"
_TRANSFER_SECONDS = 900
_NO_REF = "Make a first commit, or correct base_branch."
_FIXES = {
    "couldn't find remote ref": _NO_REF,
    "repository corruption": "A partial clone lacks some files: set url in place of path.",
    "mismatched algorithms": "Only repositories with SHA-1 names are supported.",
    "could not read Username": "Check credential_env and username.",
}


class Origin:
    """Every method raises GitError."""

    def __init__(self, name: str, project: ProjectConfig, mirror: Path) -> None:
        self._name = name
        self._project = project
        self._mirror = mirror
        self._source = f"refs/heads/{project.base_branch}" if project.base_branch else "HEAD"

    async def check(self) -> str:
        """That the project can be fetched. Nothing is written."""
        if not await self._transfer("ls-remote", "--", self._project.origin, self._source):
            raise GitError(f"{self._project.origin} has no {self._source}. {_NO_REF}")
        return f"{self._project.origin} has {self._source}."

    async def fetch(self) -> str:
        """The project's last commit, which the mirror then has as `FETCHED`."""
        depth = "--unshallow" if (self._mirror / "shallow").exists() else "--update-shallow"
        refs = (f"+{self._source}:{FETCHED}", TAGS)
        await self._transfer("fetch", "--prune", depth, "--", self._project.origin, *refs)
        return (await git(self._mirror, "rev-parse", FETCHED)).strip()

    async def push(self, branch: str, to: str) -> None:
        """Never by force, so pushing twice is pushing once."""
        refs = f"refs/heads/{branch}:refs/heads/{to}"
        await self._transfer("push", "--", self._project.origin, refs)

    async def _transfer(self, verb: str, *arguments: str) -> str:
        folder = self._mirror if self._mirror.exists() else Path("/")
        try:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                return await git(folder, verb, *arguments, env=self._environment())
        except (GitError, TimeoutError) as error:
            cause = storable(str(error)) or f"It took over {_TRANSFER_SECONDS // 60} minutes."
            what = f'Can\'t {"push to" if verb == "push" else "fetch"} project "{self._name}".'
            fixes = (fix for sign, fix in _FIXES.items() if sign in cause)
            raise GitError(" ".join([what, *fixes, cause])) from None

    def _environment(self) -> dict[str, str]:
        """The credential lives only here: not in a file, an argument or an error."""
        project = self._project
        env = for_downloads("SSH_AUTH_SOCK", "GIT_SSL_", "XDG_CONFIG_HOME")
        if project.credential_env:
            if not project.credential:
                raise GitError(f"{project.credential_env} is not set.")
            basic = base64.b64encode(f"{project.username}:{project.credential}".encode()).decode()
            env["GIT_CONFIG_COUNT"] = "1"
            env["GIT_CONFIG_KEY_0"] = f"http.{project.url}.extraHeader"
            env["GIT_CONFIG_VALUE_0"] = f"Authorization: Basic {basic}"
        if project.ssh_key:
            ssh = ["ssh", "-o", "IdentitiesOnly=yes", "-i", str(project.ssh_key)]
            env["GIT_SSH_COMMAND"] = shlex.join(ssh)
        return env | {"GIT_TERMINAL_PROMPT": "0"}
