"""A scope is one packed row, a prompt stands only there, and totals outlive the AI log's rows."""

import json
from contextlib import suppress
from typing import Any

from alembic import op
from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from shunter.ailog.archive.packing import Packer, compress

revision = "7"
down_revision = "6"

_TABLES = """
    CREATE TABLE archive (
        client text, scope text, outside boolean NOT NULL, first_seq bigint NOT NULL,
        last_seq bigint NOT NULL, time timestamptz NOT NULL, parts uuid[] NOT NULL,
        events bytea NOT NULL, PRIMARY KEY (client, scope));
    CREATE TABLE parts (hash uuid PRIMARY KEY, data bytea NOT NULL);
    CREATE TABLE logged_scopes (
        client text, scope text, outside boolean NOT NULL, time timestamptz NOT NULL,
        PRIMARY KEY (client, scope));
    CREATE TABLE dead_letters (
        client text, scope text, seq bigint, time timestamptz NOT NULL, event text NOT NULL,
        PRIMARY KEY (client, scope, seq));
    CREATE TABLE usage (
        day date, client text, caller text, model text, calls bigint NOT NULL,
        prompt_tokens numeric NOT NULL, completion_tokens numeric NOT NULL, gpu_ms numeric NOT NULL,
        cost_usd numeric NOT NULL, PRIMARY KEY (day, client, caller, model));
    ALTER TABLE tasks ADD fork_of text
"""
# Retention finds out which of the scopes have left the log. CLUSTER frees the dropped columns.
_MOVES = """
    INSERT INTO logged_scopes SELECT client, scope, outside, time FROM archive;
    INSERT INTO dead_letters
        SELECT client, scope, seq, time, event FROM events WHERE type = 'message.dead';
    DROP TABLE events;
    DROP INDEX ai_log_time;
    ALTER TABLE ai_log DROP system_prompt, DROP user_prompt, DROP request, DROP response,
        DROP content, ADD counted boolean;
    UPDATE ai_log SET counted = true WHERE id IS NOT NULL AND status <> 'pending';
    INSERT INTO usage
        SELECT CAST(time AT TIME ZONE 'UTC' AS date), client, coalesce(caller, ''), model, count(*),
            coalesce(sum(prompt_tokens), 0), coalesce(sum(completion_tokens), 0),
            coalesce(sum(duration_ms) FILTER (WHERE local), 0), coalesce(sum(cost_usd), 0)
        FROM ai_log WHERE counted GROUP BY 1, 2, 3, 4;
    CLUSTER ai_log USING ai_log_all
"""
_INDEXES = """
    CREATE INDEX archive_oldest ON archive (outside, time);
    CREATE INDEX archive_parts ON archive USING gin (parts) WITH (fastupdate = off);
    CREATE INDEX logged_scopes_oldest ON logged_scopes (outside, time);
    CREATE INDEX dead_letters_newest ON dead_letters (client, seq);
    CREATE INDEX tasks_open ON tasks (client, seq) WHERE closed_at IS NULL;
    CREATE INDEX tasks_not_completed ON tasks (client, state, seq)
        WHERE state IN ('failed', 'cancelled');
    CREATE INDEX tasks_project ON tasks (client, project, seq) WHERE project IS NOT NULL;
    CREATE INDEX tasks_conversation ON tasks (client, conversation, seq)
        WHERE conversation IS NOT NULL;
    CREATE INDEX tasks_forks ON tasks (client, fork_of) WHERE fork_of IS NOT NULL;
    CREATE INDEX ai_log_model ON ai_log (model, id);
    CREATE INDEX ai_log_caller ON ai_log (caller, id) WHERE caller IS NOT NULL;
    CREATE INDEX ai_log_no_success ON ai_log (status, id) WHERE status <> 'success'
"""
_SEARCH = """
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    CREATE INDEX tasks_words ON tasks USING gin (
        (id || ' ' || coalesce(text, '') || ' ' || coalesce(answer, '') || ' '
            || coalesce(error, '')) gin_trgm_ops)
        WITH (gin_pending_list_limit = 256) WHERE closed_at IS NOT NULL
"""
_SCOPES = """
    SELECT DISTINCT client, scope FROM events WHERE (client, scope) > (:client, :scope)
    ORDER BY client, scope LIMIT 500
"""
_EVENTS = """
    SELECT seq, type, time, event FROM events
    WHERE client = :client AND scope = :scope AND seq > :after ORDER BY seq LIMIT 100
"""
_ADD_SCOPE = """
    INSERT INTO archive VALUES (:client, :scope, :outside, :first, :last, :time, :parts, :events)
"""


def upgrade() -> None:
    connection, last = op.get_bind(), {"client": "", "scope": ""}
    _run(_TABLES)
    while scopes := connection.execute(text(_SCOPES), last).mappings().all():
        for scope in scopes:
            _pack(connection, last := dict(scope))
    _run(_MOVES)
    _run(_INDEXES)
    # A server may lack the extension, or its user the right to it. A search then reads every task.
    with suppress(DBAPIError), connection.begin_nested():
        _run(_SEARCH)


def _run(statements: str) -> None:
    for statement in statements.split(";"):
        op.execute(statement)


def _pack(connection: Connection, scope: dict[str, Any]) -> None:
    packer, seqs = Packer(scope["client"]), [0]
    while events := connection.execute(text(_EVENTS), scope | {"after": seqs[-1]}).all():
        for event in events:
            envelope, time = json.loads(event.event), event.time
            packer.add(event.seq, envelope["lane"], event.type, event.event.encode())
            seqs.append(event.seq)
            if event.type == "task.submitted" and (fork := envelope["data"].get("fork")):
                mark = "UPDATE tasks SET fork_of = :task WHERE client = :client AND id = :scope"
                connection.execute(text(mark), scope | {"task": fork["task"]})
    if parts := [{"hash": hash, "data": compress(data)} for hash, data in packer.parts.items()]:
        add = "INSERT INTO parts VALUES (:hash, :data) ON CONFLICT DO NOTHING"
        connection.execute(text(add), parts)
    row = {"first": seqs[1], "last": seqs[-1], "time": time, "events": packer.packed()}
    outside = scope["scope"].startswith("_call-")
    connection.execute(
        text(_ADD_SCOPE), scope | row | {"outside": outside, "parts": [*packer.parts]}
    )
