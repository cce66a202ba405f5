"""What an admin manages."""

from shunter_schemas import (
    Json,
    Page,
    Setting,
)

from ._transport import Transport, given


class Access(Transport):
    def settings(self, *, client: str | None = None, project: str | None = None) -> list[Setting]:
        """The values that hold globally, for a client, or for a project."""
        scope = {"client": client, "project": project}
        return list(self._pages("/v1/settings", Page[Setting], scope))

    def change_settings(
        self, changes: Json, *, client: str | None = None, project: str | None = None
    ) -> list[Setting]:
        """Override settings in a scope. None removes an override."""
        scope = given({"client": client, "project": project})
        reply = self._request("PATCH", "/v1/settings", json=changes, params=scope)
        return list(Page[Setting].model_validate_json(reply.content).items)
