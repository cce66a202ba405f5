"""An MCP server of an older protocol, which sends what the SDK would not."""

import json
import sys

READS = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
RESULTS = {
    "weather": {"content": [{"type": "text", "text": "See data."}], "structuredContent": {"c": 21}},
    "photo": {"content": [{"type": "image", "mimeType": "image/png", "data": "aGl2ZQ=="}]},
    "tweet": {"content": [{"type": "text", "text": "Bees \ud83d"}]},
    "dump": {"content": [{"type": "text", "text": "x" * 20_000_000}]},
}
TOOLS = [
    *({"name": name, **READS} for name in (*RESULTS, "colour")),
    {"name": "shapeless"},
    {"name": "stringy", "inputSchema": {"type": "string"}},
]
WISH = {
    "message": "Which one?",
    "requestedSchema": {
        "type": "object",
        "properties": {"colour": {"type": "string", "enum": ["red", "blue"]}},
        "required": ["colour"],
    },
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


print("Starting up.", flush=True)
for line in sys.stdin:
    match json.loads(line):
        case {"method": "initialize", "id": id}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "rough", "version": "1"}}
            send(id=id, result={"protocolVersion": "2025-06-18", **about})
        case {"method": "tools/list", "id": id}:
            send(id=id, result={"tools": TOOLS})
        case {"method": "tools/call", "id": id, "params": {"name": "colour"}}:
            send(id="wish", method="elicitation/create", params=WISH)
            answer = json.dumps(json.loads(sys.stdin.readline())["result"])
            send(id=id, result={"content": [{"type": "text", "text": answer}]})
        case {"method": "tools/call", "id": id, "params": {"name": name}}:
            send(result=RESULTS[name], id=id)
        case {"id": id}:
            send(id=id, error={"code": -32601, "message": "No such method."})
