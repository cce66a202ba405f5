"""Local mode: private servers, a model to start with, and the supervisor behind `shunter up`."""

WORKERS = ("triage", "planner", "executor", "approval", "llm", "coding", "ailog", "gateway")
