"""Jules's REST API (v1alpha), as its reference describes it. It has never met the real one."""

from starlette.responses import JSONResponse

KEY = "a-dummy-key-for-jules"
SOURCE = "sources/github/example/app"
_PAGE = 2


def refusal(code, status):
    return JSONResponse({"error": {"code": code, "message": status, "status": status}}, code)


class Jules:
    """Each poll of a session takes it one stage on. A stage is a state and its new activities."""

    def __init__(self, *stages, outputs=()):
        self.stages, self.outputs = list(stages), list(outputs)
        self.sessions, self.activities, self.told = [], [], []
        self.quota_left, self.loses_first_reply, self.held = True, False, False
        self._state, self._polled = "QUEUED", False

    async def handle(self, request):
        if request.headers.get("x-goog-api-key") != KEY:
            return refusal(401, "UNAUTHENTICATED")
        match request.method, request.url.path.removeprefix("/v1alpha/").split("/"):
            case "POST", ["sessions"]:
                return self._create(await request.json())
            case "GET", ["sessions"]:
                older = [{"name": f"sessions/{n}", "title": "Another"} for n in range(3)]
                return self._page(request, "sessions", [*older, *self.sessions])
            case "GET", ["sessions", "77"]:
                return JSONResponse(self._advance())
            case "GET", ["sessions", "77", "activities"]:
                polled, self._polled = self._polled, True
                listed = self._page(request, "activities", self.activities)
                return listed if polled else refusal(404, "NOT_FOUND")
            case "POST", ["sessions", "77:approvePlan" | "77:sendMessage" as verb]:
                self.told.append((verb[3:], await request.json()))
                self._state = "IN_PROGRESS"
                return JSONResponse({})
        return refusal(404, "NOT_FOUND")

    def _create(self, body):
        context = body.get("sourceContext", {})
        if not (body.get("prompt") and context.get("githubRepoContext", {}).get("startingBranch")):
            return refusal(400, "INVALID_ARGUMENT")
        if context["source"] != SOURCE:
            return refusal(404, "NOT_FOUND")
        if not self.quota_left:
            return refusal(429, "RESOURCE_EXHAUSTED")
        session = body | {"name": "sessions/77", "id": "77", "url": "https://jules.invalid/77"}
        self.sessions.append(session)
        return refusal(503, "UNAVAILABLE") if self.loses_first_reply else JSONResponse(session)

    def _advance(self):
        if self.stages and not (self._state.startswith("AWAITING") or self.held):
            self._state, *news = self.stages.pop(0)
            for activity in news:
                name = f"sessions/77/activities/{len(self.activities)}"
                self.activities.append({"name": name, "originator": "agent", **activity})
        outputs = {"outputs": self.outputs} if self._state == "COMPLETED" and self.outputs else {}
        return self.sessions[0] | {"state": self._state} | outputs

    def _page(self, request, key, items):
        start = int(request.query_params.get("pageToken", 0))
        more = {"nextPageToken": str(start + _PAGE)} if start + _PAGE < len(items) else {}
        return JSONResponse({key: items[start : start + _PAGE]} | more if items else {})
