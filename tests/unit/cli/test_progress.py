from shunter.bus.log import new_envelope
from shunter.cli.progress import Progress
from shunter_schemas import GoalSkipped, LlmDelta, TaskCompleted
from tests.support.world import PLAN


def printed(capsys, *events):
    progress = Progress(show_answer=True)
    for event in events:
        progress.on(new_envelope(event, PLAN, 1, "test", None))
    return capsys.readouterr()


def delta(text, attempt=1, channel="answer"):
    return LlmDelta(call="c", attempt=attempt, channel=channel, text=text)


def test_the_answer_goes_to_stdout_once_and_all_else_to_stderr(capsys):
    events = [GoalSkipped(goal="c", because="a"), delta("Hm", channel="reasoning"), delta("It ")]
    out, err = printed(capsys, *events, TaskCompleted(answer="It excludes."))
    assert (out, err) == ("It excludes.\n", "[c] Skipped, as it needs a.\n")


def test_a_pipe_gets_nothing_of_an_attempt_that_broke_off(capsys):
    out, _ = printed(capsys, delta("A mu"), delta("It ", 2), TaskCompleted(answer="It excludes."))
    assert out == "It excludes.\n"


def test_on_a_terminal_the_whole_answer_follows_an_attempt_that_broke_off(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    out, err = printed(capsys, delta("A mu"), delta("It ", 2), TaskCompleted(answer="It excludes."))
    assert out == "A mu\nIt excludes.\n"
    assert "broke off" in err


def test_a_models_text_cannot_control_the_terminal(capsys):
    out, _ = printed(capsys, TaskCompleted(answer="a\x1b[2J\x9b\0\r\n\tb 🐝"))
    assert out == "a�[2J��\n\tb 🐝\n"
