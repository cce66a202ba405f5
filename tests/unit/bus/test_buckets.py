import re
from pathlib import Path

import shunter
from shunter.bus import streams

SOURCE = Path(shunter.__file__).parent
OWNERS = {
    "ACCESS": "stores/access/bucket.py",
    "BATCHES": "stores/batches.py",
    "GPU_DAYS": "stores/gpu_days.py",
    "CONVERSATIONS": "stores/conversations.py",
    "FAILURES": "engine/dead_letters.py",
    "JOBS": "stores/job_queue.py",
    "LEASES": "bus/leases.py",
    "MEASUREMENTS": "llm/gpu/measurements.py",
    "RESPONSES": "stores/responses.py",
    "RETIRED": "bus/retired.py",
    "SCHEDULES": "stores/schedules.py",
    "SESSIONS": "gateway/auth/sessions.py",
    "SETTINGS": "stores/settings_store.py",
    "WEBHOOKS": "stores/outbox.py",
}


def test_one_module_opens_each_kv_bucket():
    buckets = {name for name, value in vars(streams).items() if str(value).startswith("shunter-")}
    opened = {
        (name, str(file.relative_to(SOURCE)))
        for file in SOURCE.rglob("*.py")
        if file.parent.name != "backup"
        and file.name != "overwriting.py"  # They handle whole streams.
        for name in re.findall(r"streams\.([A-Z_]+)\b", file.read_text())
        if name in buckets - {"BODIES", "REPLIES"}
    }
    assert opened == set(OWNERS.items())
