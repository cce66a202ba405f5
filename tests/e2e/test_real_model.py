"""With no config at all: the starter model, in a real Ollama."""

import json

import httpx
import pytest

from benchmarks.conversation import LEXICON, SERVER, best_move
from examples.scrabble.game import OPPONENT, PASS, PLAYER, Game, Opponent, setup
from shunter.local.folder import Folder
from shunter_schemas import LlmDelta
from tests.support.system import ROOT, System

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    system = System(tmp_path_factory.mktemp("starter"))
    (project := system.folder / "app").mkdir()
    (project / "notes.txt").write_text("The hive code is 4711.\n")
    actions = ROOT / "examples" / "traits" / "actions"
    system.configure(f'actions_dir = "{actions}"\n[projects.app]\npath = "{project}"\n{SERVER}')
    system.env["OPENAI_API_KEY"] = "dummy"
    try:
        yield system.up(limit=1200)
    finally:
        system.close()


def test_it_says_which_model_it_chose_and_leaves_a_paid_one_alone(up):
    said = up.supervisor.err()
    assert "OPENAI_API_KEY is set, but a paid model needs consent" in said
    assert "Shunter uses the starter" in said
    assert "To choose a better one" in said


def test_a_question_is_answered_in_a_stream(up):
    id = up.client.submit("What does a mutex do?")
    events = [event.data for _, event in up.client.events(id)]
    pieces = [e.text for e in events if isinstance(e, LlmDelta) and e.channel == "answer"]

    task = up.client.task(id)
    assert task.state == "completed"
    assert len(pieces) > 3
    assert task.answer.startswith("".join(pieces))
    assert all(row.completion_tokens > 0 and row.cost_usd == 0 for row in up.rows(id, 2))


def test_a_command_reads_a_file(up):
    done = up.shunter("run", "--json", "--project", "app", "Read the file notes.txt", timeout=900)
    assert done.returncode == 0, done.stderr
    assert "4711" in json.loads(done.stdout)["answer"]


@pytest.mark.parametrize(("words", "kind"), [(2000, "request_failed"), (6000, "refused")])
def test_a_prompt_that_does_not_fit_is_refused_and_never_cut(up, words, kind):
    """The shorter one passes Shunter's estimate of its tokens, so it is Ollama that refuses."""
    # With a state it is a chat's turn. A task's long text would become an attachment.
    task = up.client.run(" ".join(f"word{n}" for n in range(words)), state={})
    assert task.error_kind == kind
    assert "context length" in task.error


def test_the_character_traits_example_gives_valid_replies(up):
    traits = {"traits": ["brave", "kind"]}
    scored = up.client.action("score-traits", "A knight who faints at mice.", traits)
    assert [0 <= scored["scores"][trait] <= 1 for trait in traits["traits"]] == [True, True]
    assert up.client.action("describe-traits", scored["scores"])["summary"].strip()


def test_the_scrabble_opponent_makes_a_legal_move_or_a_marked_pass(up):
    game = Game(LEXICON, seed=1)
    game.move(PLAYER, **best_move(game, PLAYER))
    turn = Opponent(up.client, game, setup(LEXICON, timeout=120)).move()

    assert turn.state == "completed"
    game.move(OPPONENT, **turn.result)  # It raises if the move is illegal.
    if turn.fallback:
        assert turn.result == PASS
        assert turn.error_kind in ("reply_rejected", "timed_out")


def test_a_running_ollama_is_found_and_asked_whether_its_model_takes_tools(up, system):
    ((name, starter),) = Folder(up.data).running().defaults["models"].items()
    system.env["OLLAMA_HOST"] = starter["api_base"]
    system.configure(f'[projects.app]\npath = "{up.folder / "app"}"')
    system.up()
    assert f"uses {name}:latest, from the Ollama running at" in system.supervisor.err()

    id = system.client.submit("Read the file notes.txt", project="app")
    for _, event in system.client.events(id):
        if event.type == "llm.started" and event.data.action == "command":
            assert (event.data.attempt, event.data.chat.reply_schema.name) == (1, "tool")
            break
    else:
        pytest.fail("it was not taken as a command")
    assert httpx.get(f"{starter['api_base']}/api/ps", trust_env=False).json()["models"]
