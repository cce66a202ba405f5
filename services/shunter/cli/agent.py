"""`shunter agent …`"""

import json

from .output import AsJson, group, say, show, show_items, show_table

app = group("Install coding agents, and see which are ready.")


@app.command()
def install(name: str, as_json: AsJson = False) -> None:
    """Put aider, openhands, claude-code or claude-acp in an environment of its own."""
    from shunter.base.paths import config_file
    from shunter.config.loading import load_config
    from shunter.local import agents

    config = load_config()
    folder = agents.install(agents.kind_of(config, name), say)
    if config.coding.runner == "bubblewrap":
        agents.provide_sandbox(say)
    path = str(folder)
    show(json.dumps({"name": name, "path": path}) if as_json else f"{name} is in {path}.")
    if name not in config.coding.agents:
        say(f"To use it, add this line to {config_file()}:\n    [coding.agents.{name}]")


@app.command("list")
def list_agents(as_json: AsJson = False) -> None:
    """List the agents in the config: what each can do, what it costs, and whether it is ready."""
    from shunter.config.loading import load_config
    from shunter.local.agents import readiness

    agents = readiness(load_config())
    if as_json:
        show_items(agent.model_dump_json() for agent in agents)
        return
    rows = [
        (a.name, state, a.cost, a.model, ",".join(a.capabilities), a.detail)
        for a in agents
        for state in ["disabled" if not a.enabled else "ready" if a.ready else "not ready"]
    ]
    show_table(["NAME", "STATE", "COST", "MODEL", "CAN", ""], rows)
    if not agents:
        say("None is configured. Start with `shunter agent install aider`.")
