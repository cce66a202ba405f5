"""Text is read as it was written."""

import unicodedata

import pytest

from shunter.base.encoding import BinaryData, decode
from shunter.base.errors import SetupError
from shunter.executor.tools.base import ToolError
from shunter.prompting.markdown import markdown_in
from shunter.prompting.prompt_files import load_prompts
from tests.support.coding import commit, git
from tests.support.file_tools import FileTools, numbered
from tests.support.system import ROOT

MENU = "Was kostet die Gebühr für Übergröße?\nDas Café kostet 5 €.\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((MENU, each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *((text, "utf-8") for text in ("", "✓", "€5", "½ ¼ ©®™ §¶", "\x1b[31mred\x1b[0m")),
        ("El niño comió mañana", "cp1252"),
        ("Příliš žluťoučký kůň úpěl ďábelské ódy.", "cp1250"),
        ("Привет, как дела? Сегодня хорошая погода.", "cp1251"),
        ("こんにちは、今日は良い天気ですね。", "cp932"),
    ],
)
def test_text_is_decoded_and_any_encoding_but_utf_8_is_named(text, encoding):
    decoded = decode(text.replace("\n", "\r\n").encode(encoding), "It")

    assert decoded.text == text
    assert (decoded.encoding is None) == encoding.startswith("utf-8")


def test_utf_8_is_known_by_one_character_at_the_end_of_a_long_file():
    text = "plain words\n" * 50_000 + "—"
    assert decode(text.encode(), "It") == (text, None)


def test_a_picture_is_no_text():
    with pytest.raises(BinaryData, match="It is binary"):
        decode((ROOT / "docs" / "task.png").read_bytes(), "It")


async def test_a_projects_files_are_read_searched_and_compared_as_text(project):
    git(project, "init")
    (project / "west.txt").write_text("")
    commit(project)
    (project / "west.txt").write_bytes(MENU.encode("cp1252"))
    (project / "wide.txt").write_bytes(MENU.encode("utf-16"))
    (project / "mac.txt").write_text(unicodedata.normalize("NFD", MENU))
    (project / "cafe.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + "café".encode())
    app = FileTools(project)

    menu = numbered(MENU)
    assert await app.read_file("wide.txt") == f"[This file is in UTF-16.]\n{menu}"
    assert await app.read_file("west.txt") == f"[This file is in Windows-1252.]\n{menu}"
    for query in ("CAFÉ", unicodedata.normalize("NFD", "café")):
        found = [line.partition(":")[0] for line in (await app.search_files(query)).split("\n")]
        assert found == ["mac.txt", "west.txt", "wide.txt"]
    assert "+Das Café kostet 5 €." in await app.git_diff()
    (project / "cafe.bin").write_bytes(b"\x7fELF" + bytes(range(64)))
    with pytest.raises(ToolError, match="binary"):
        await app.read_file("cafe.bin")


def test_a_prompt_may_be_saved_in_any_encoding_and_its_suffix_in_any_case(tmp_path):
    (tmp_path / "triage.MD").write_bytes(MENU.encode("utf-16"))
    (tmp_path / "readme.md").write_text("Ours.")

    assert load_prompts(tmp_path).text("triage") == MENU.strip()
    (tmp_path / "triage.md").write_text("Another.")
    with pytest.raises(SetupError, match="same name"):
        markdown_in(tmp_path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Είδος;Τιμή\nΜέλι από την Κρήτη;9,80\n", "cp1253"),
        ("Ürün;Şehir\nÇiçek balı;Muğla\n", "cp1254"),
        ("Товар;Город\nЛиповый мёд;Казань\n", "cp1251"),
        ("Größe;Preis\nSüßes für Bären;3 €\n", "cp1252"),
        ("Crème brûlée;garçon;où\n", "cp1252"),
        ("Zboží;Město\nLipový med;Třeboň, příště\n", "cp1250"),
    ],
)
def test_a_short_table_from_excel_is_read_in_its_own_alphabet(text, encoding):
    assert decode(text.encode(encoding), "table.csv").text == text
