"""The examples as their READMEs run them, with a scripted model in place of a real one."""

import json
import subprocess
import sys
import tomllib
import unicodedata

import pytest

from benchmarks.conversation import best_move
from examples.scrabble.game import OPPONENT, PLAYER, Game
from examples.scrabble.lexicon import Lexicon
from shunter.config.root import Config
from shunter.testing import Gate, Reply, ScriptedModel, ToolUse
from tests.support.scripts import told
from tests.support.system import ROOT, TOKEN, System
from tests.support.waiting import wait_for

EXAMPLES = ROOT / "examples"
SCORES = {"scores": {"brave": 0.1, "kind": 0.8}, "summary": "A gentle coward."}
CZECH = "kůň úl úly lev ves věž žák šál čaj čáp dům den děj jed led sůl sál růž šev"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    system = System(tmp_path_factory.mktemp("examples"))
    system.words = system.folder / "česky.txt"
    system.words.write_text(
        unicodedata.normalize("NFD", CZECH.replace(" ", "\r\n")), encoding="utf-8-sig"
    )
    system.model = ScriptedModel().when("", SCORES, schema="score-traits")
    system.model.when("", {"summary": "Gentle."}, schema="describe-traits")
    shipped = tomllib.loads((EXAMPLES / "scrabble" / "local.toml").read_text())["mcp"]["scrabble"]
    server = shipped | {
        "command": sys.executable,
        "args": [*shipped["args"][:-1], str(system.words)],
    }
    system.env["SHUNTER_MCP"] = json.dumps({"scrabble": server | {"cwd": str(ROOT)}})
    with system.model.serve() as url:
        system.use(url, top=f'actions_dir = "{EXAMPLES / "traits" / "actions"}"')
        try:
            yield system.up()
        finally:
            system.close()


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*/*.toml")), ids=lambda path: path.name)
def test_an_examples_config_is_valid(file):
    config = Config.model_validate(tomllib.loads(file.read_text()))
    folders = [
        config.actions_dir,
        *(server.cwd / server.args[-1] for server in config.mcp.values()),
    ]
    assert all((file.parent / each).exists() for each in folders if each)


@pytest.mark.slow
def test_character_traits(up):
    done = up.shunter("action", "run", "score-traits", "A knight.", "--var", "traits=brave, kind")
    assert (done.returncode, json.loads(done.stdout)) == (0, SCORES)
    described = up.json("action", "run", "describe-traits", json.dumps(SCORES["scores"]))
    assert described == {"result": {"summary": "Gentle."}}
    task = wait_for(lambda: next(up.client.ai_log(action="score-traits"), None)).task
    assert up.json("task", "replay", task)["items"][0]["seq"] > 0
    assert up.json("task", "replay", task, "--verify") == {"checked": 5, "divergence": None}
    assert "score-traits" in up.shunter("action", "list").stdout
    refused = up.shunter("action", "run", "describe-traits", '{"brave": 2}')
    assert (refused.returncode, "input.brave: 2 is greater" in refused.stderr) == (1, True)


@pytest.mark.slow
def test_a_game_of_scrabble_in_czech(up):
    def opening(seed):
        game = Game(Lexicon.read(up.words), seed)
        game.move(PLAYER, **(first := best_move(game, PLAYER)))
        answer = best_move(game, OPPONENT)
        return not answer["word"].isascii() and (seed, first, answer)

    seed, first, answer = next(filter(None, map(opening, range(1000))))
    tools = [ToolUse(f"scrabble__{name}", answer) for name in ("check_move", "score_move")]
    tools += [ToolUse("scrabble__words_formed", answer)]
    tools += [ToolUse("scrabble__check_word", {"word": "kůň"})]
    illegal = answer | {"square": "A1"}
    replies = [Reply(tool_calls=tools), illegal, answer, "For the points.", Reply("{", gate=Gate())]
    up.model.when("playing Scrabble", *replies)

    up.model.when("Warm up.", "Ready.")  # So that the rules' server starts outside a timed turn.
    up.client.set_up_conversation("first", system_prompt="Warm up.", tools=["scrabble__*"])
    wait_for(lambda: up.client.run("Hi", conversation="first").answer, 120)

    options = ["--words", up.words, "--seed", str(seed), "--timeout", "30"]
    played = subprocess.run(
        [sys.executable, "-m", "examples.scrabble.play", *options],
        input=f"zebra H8 down\n{' '.join(first.values()).lower()}\nwhy?\npass\nquit\n",
        env=up.env | {"SHUNTER_URL": up.status["url"], "SHUNTER_TOKEN": TOKEN},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert played.returncode == 0, played.stderr
    for line in ("The rack has no Z", f"You played {first['word']}", "For the points."):
        assert line in played.stdout, played.stdout
    assert f"The opponent played {answer['word']}" in played.stdout
    assert "timeout of 30 s.\nThe opponent passed." in played.stdout
    _, informed, corrected, why, _ = (p for p in up.model.prompts if "playing Scrabble" in p.text)
    checked, scored, formed, known = map(json.loads, informed.tool_results)
    assert (checked, known, formed["words"][answer["word"]]) == ({"valid": True},) * 2 + (True,)
    assert f"for {scored['score']}." in played.stdout
    assert corrected.last.startswith("Rejected: The ")
    assert why.last.startswith('Changes: {"board":{"')


@pytest.mark.slow
def test_a_conversation_from_the_command_line(up):
    up.model.when("Be a bee.", lambda prompt: f"Re: {prompt.last}")
    (setup := up.folder / "setup.json").write_text('{"system_prompt": "Be a bee."}', "utf-8-sig")
    assert up.json("conversation", "set", "hive", setup)["setup"]["system_prompt"] == "Be a bee."
    for text in ("One", "Two"):
        assert up.shunter("run", "--conversation", "hive", text).stdout == f"Re: {text}\n"
    assert told(up.model.prompts[-1]) == ["One", "Re: One", "Two"]

    assert "## Assistant\n\n> Re: Two\n" in up.shunter("conversation", "export", "hive").stdout
    assert len(up.json("conversation", "export", "hive")["turns"]) == 2
    assert "Be a bee." in up.shunter("conversation", "show", "hive").stdout
    newest = up.shunter("conversation", "list").stdout.splitlines()[1]
    assert newest.split()[-3:] == ["2", "0", "One"]
    assert "has no project now" in up.shunter("conversation", "clear-project", "hive").stdout
    assert up.json("conversation", "delete", "hive") == {"deleted": "hive"}
    for command in ("show", "clear-project"):
        assert 'no conversation "hive"' in up.shunter("conversation", command, "hive").stderr
