"""The well-known kinds of file that hold secrets, which no model is shown."""

from collections.abc import Iterable

from pathspec import GitIgnoreSpec

_SECRET_NAMES = """
    .env .env.* .env-* *.env .envrc .dev.vars secrets.toml secrets.json
    secrets.yaml secrets.yml *.secret *.secrets .vault-token .vault_pass* *.tfvars *.tfstate
    *.tfstate.* id_rsa* id_dsa* id_ecdsa* id_ed25519* ssh_host_*_key *.ppk *.pem *.key *.p8 *.p12
    *.pfx *.jks *.keystore *.kdbx *.keytab *.ovpn kubeconfig
    *.kubeconfig .dockercfg .netrc _netrc .npmrc .pypirc .pgpass .my.cnf
    .htpasswd .git-credentials .s3cfg .boto credentials.json .credentials.json credentials.toml
    *_credentials.json client_secret*.json service-account*.json service_account*.json
    serviceaccountkey.json .bash_history .zsh_history .psql_history .mysql_history
"""
_SECRET_PATHS = (".ssh/", ".gnupg/", ".aws/", ".azure/", ".kube/", "**/.docker/config.json")
_TEMPLATES = ("example", "sample", "template", "tmpl", "tpl", "dist")
_NOT_SECRET = [
    "*.pub",
    *(form.format(word) for word in _TEMPLATES for form in ("*[.-]{}", "*.{}.*", "{}.env")),
]
# A folder named .env is a Python environment, so these count only as the name of a file.
_NAMES = GitIgnoreSpec.from_lines(_SECRET_NAMES.split())
_PATHS = GitIgnoreSpec.from_lines(_SECRET_PATHS)
_EXEMPT = GitIgnoreSpec.from_lines(_NOT_SECRET)


class SecretFiles:
    """Tells a project's secret files by their paths. `readable` has its exceptions."""

    def __init__(self, readable: Iterable[str] = ()) -> None:
        self.readable = tuple(readable)
        self._readable = GitIgnoreSpec.from_lines(self.readable)

    def __contains__(self, path: str) -> bool:
        """A folder's path ends in a slash."""
        lower = path.lower()
        name = lower.rpartition("/")[2]
        secret = _PATHS.match_file(lower) or (name and _NAMES.match_file(name))
        return bool(secret) and not (_EXEMPT.match_file(name) or self.allows(path))

    def allows(self, path: str) -> bool:
        return self._readable.match_file(path)
