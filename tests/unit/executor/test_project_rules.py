"""The instructions that a project has for agents."""

from shunter.executor.project.folder import Project

SKILL = "---\r\nname: news\r\ndescription: >\r\n  For\r\n  posts.\r\n---\r\nBe brief."


async def rules_of(folder, files, limit=2000):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    project = Project("app", folder)
    rules = await project.rules(await project.names(), limit)
    return rules.split("\n\n")


async def test_rules_are_given_once_and_skills_by_their_description(tmp_path):
    (tmp_path / "CLAUDE.md").symlink_to("AGENTS.md")
    files = {
        "AGENTS.md": "Be kind.",
        "pkg/CLAUDE.md": "Use tabs.",
        ".claude/skills/news/SKILL.md": SKILL,
        "skills/odd/SKILL.md": "---\n: [\n---\n",
    }
    assert await rules_of(tmp_path, files) == [
        "AGENTS.md has the project's rules for your work:\nBe kind.",
        "pkg/CLAUDE.md has the project's rules for work in pkg/:\nUse tabs.",
        "If one of these skills fits the work, read its file:\n"
        "- skills/odd/SKILL.md\n"
        "- .claude/skills/news/SKILL.md: news: For posts.",
    ]


async def test_rules_that_do_not_fit_are_named_and_withheld_ones_are_not(tmp_path):
    (project := tmp_path / "app").mkdir()
    (tmp_path / "private").write_text("Outside.")
    (project / "CLAUDE.md").symlink_to(tmp_path / "private")
    files = {
        ".gitignore": "b/\n",
        "AGENTS.md": "Be kind.",
        "a/AGENTS.md": "x" * 2000,
        "b/AGENTS.md": "y",
    }
    assert (await rules_of(project, files))[1:] == [
        "Before you work in their folders, read the rules in a/AGENTS.md."
    ]
