"""The well-known kinds of file that hold secrets, which no model is shown."""

from collections.abc import Iterable

from shunter.base.globs import matcher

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
_by_name = matcher(_SECRET_NAMES.split())
_by_path, _is_exempt = matcher(_SECRET_PATHS), matcher(_NOT_SECRET)


class SecretFiles:
    """Tells a project's secret files by their paths. `readable` has its exceptions."""

    def __init__(self, readable: Iterable[str] = ()) -> None:
        self.readable = tuple(readable)
        self.allows = matcher(self.readable)

    def __contains__(self, path: str) -> bool:
        """A folder's path ends in a slash."""
        lower = path.lower()
        name = lower.rpartition("/")[2]
        secret = _by_path(lower) or (name and _by_name(name))
        return bool(secret) and not (_is_exempt(name) or self.allows(path))
