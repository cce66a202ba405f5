"""Documents and photos are read as people see them."""

import asyncio
import base64
import datetime
import io
import json

import psutil
import pytest
import xlsxwriter
from PIL import Image
from pptx import Presentation

from shunter.base.cancellation import stop
from shunter.documents import reading
from shunter.documents.kinds import kind_of
from tests.support.documents import docx, pdf, picture, run, written
from tests.support.file_tools import FileTools
from tests.support.waiting import until

DRAWING = b"10 10 m 20 20 l S\n"


async def text_of(data, name):
    return (await reading.read(data, name, kind_of(data, name))).text


async def test_a_word_file_has_its_tracked_changes_applied_and_its_tables():
    deleted = "<w:del><w:r><w:delText>four</w:delText></w:r></w:del>"
    sentence = f"<w:p>{run('Notice: ')}{deleted}<w:ins>{run('nine')}</w:ins>{run(' weeks')}</w:p>"
    cells = "".join(f"<w:tc><w:p>{run(text)}</w:p></w:tc>" for text in ("Rent", "900"))
    text = await text_of(docx(f"{sentence}<w:tbl><w:tr>{cells}</w:tr></w:tbl>"), "Lease.DOCX")
    assert text.startswith("Notice: nine weeks\n")
    assert "| Rent | 900 |" in text


async def test_a_workbook_has_every_sheet_with_its_rows_numbers_dates_and_results():
    with xlsxwriter.Workbook(saved := io.BytesIO()) as book:
        sheet = book.add_worksheet("Costs")
        sheet.write_row(2, 0, ["Paint", 1275, 0.1 + 0.2])
        day = book.add_format({"num_format": "yyyy-mm-dd"})
        sheet.write_datetime(2, 3, datetime.date(2026, 3, 1), day)
        book.add_worksheet("Sum").write_formula("A1", "=Costs!B3*2", None, 2550)
    assert (await text_of(saved.getvalue(), "costs.xlsx")).split("\n") == [
        "[Sheet Costs]",
        "Row 3: Paint | 1275 | 0.3 | 2026-03-01",
        "[Sheet Sum]",
        "Row 1: 2550",
    ]


async def test_slides_have_their_text_their_tables_and_their_notes():
    slide = (talk := Presentation()).slides.add_slide(talk.slide_layouts[5])
    slide.shapes.title.text, slide.notes_slide.notes_text_frame.text = "Bees", "Speak slowly."
    table = slide.shapes.add_table(1, 2, 0, 3_000_000, 100, 100).table
    table.cell(0, 0).text, table.cell(0, 1).text = "Hives", "12"
    talk.save(saved := io.BytesIO())
    text = await text_of(saved.getvalue(), "talk.pptx")
    assert text == "[Slide 1]\nBees\nHives | 12\nNotes: Speak slowly."


async def test_a_forms_entries_are_read_and_a_scanned_page_is_named(project):
    field = b"/Subtype/Widget/FT/Tx/T(meter)/V(48213)"
    (project / "form.pdf").write_bytes(pdf(written("Reading:"), DRAWING, b"", annotation=field))
    gap = "Page 2 has no text, and may be a scan."
    tools = FileTools(project)
    assert (
        await tools.read_file("form.pdf")
        == f"[{gap}]\n[Page 1]\nReading:\n[Form field meter] 48213"
    )
    found = await tools.search_files("48213")
    assert found == f"form.pdf:3: [Form field meter] 48213\n[Not searched:\n'form.pdf': {gap}]"


async def test_a_notebook_has_its_cells_and_outputs_and_no_images(project):
    plot = {"data": {"image/png": ["iVBORw0KGgo" * 50 + "\n"] * 90, "text/plain": ["<Figure>"]}}
    outputs = [{"text": ["3\n"]}, plot, {"ename": "KeyError", "evalue": "'x'", "traceback": []}]
    cells = [{"cell_type": "code", "source": ["a = 1\n", "plot(a)"], "outputs": outputs}]
    assert (await text_of(json.dumps({"cells": cells}).encode(), "rain.ipynb")).split("\n") == [
        *("[Cell 1, code]", "a = 1", "plot(a)", "[Its output]", "3"),
        *("[Its output has an image, which is left out.]", "[Its error]", "KeyError: 'x'"),
    ]
    (project / "torn.ipynb").write_text("<<<<<<< ours\n{")
    assert await FileTools(project).read_file("torn.ipynb") == "1\t<<<<<<< ours\n2\t{"


async def test_html_is_a_page_as_an_attachment_and_source_in_a_project(project):
    page = "<style>p {}</style><h1>Menu</h1><p>Caf&eacute;</p>"
    assert await text_of(page.encode(), "menu.html") == "# Menu\n\nCafé"
    (project / "menu.html").write_text(page)
    assert await FileTools(project).read_file("menu.html") == page


@pytest.mark.parametrize(
    ("data", "name", "media_type", "size", "blue_at"),
    [
        (picture("JPEG", orientation=6), "IMG.jpg", "jpeg", (16, 32), (8, 4)),
        (picture("JPEG", orientation=8), "IMG.jpg", "jpeg", (16, 32), (8, 28)),
        (picture("JPEG"), "shot.png", "jpeg", (32, 16), (4, 8)),
        (picture("PNG"), "shot.jpg", "png", (32, 16), (4, 8)),
        (picture("TIFF"), "scan.tif", "jpeg", (32, 16), (4, 8)),
    ],
    ids=range(5),
)
async def test_a_photo_is_upright_and_of_its_true_type(data, name, media_type, size, blue_at):
    head, _, encoded = (await text_of(data, name)).partition(",")
    image = Image.open(io.BytesIO(base64.b64decode(encoded)))
    assert (head, image.size) == (f"data:image/{media_type};base64", size)
    assert image.getpixel(blue_at)[0] < 50


@pytest.mark.parametrize(
    ("data", "name", "words"),
    [
        (b"PK\x03\x04\0\0", "rules.docx", "'rules.docx' can't be read: File is not a zip file"),
        (b"\xd0\xcf\x11\xe0\0\0", "old.doc", "Save it as PDF, docx"),
        (pdf(DRAWING), "scan.pdf", "'scan.pdf' has no text"),
        (b"\x89PNG", "cut.png", "no JPEG, PNG"),
        (bytes(range(256)) * 9, "film.mov", "It must be text, PDF"),
    ],
    ids=range(5),
)
async def test_a_file_that_cannot_be_read_is_named_with_the_cause(data, name, words):
    with pytest.raises(reading.Unreadable, match=words):
        await reading.check(data, name)


@pytest.mark.slow
async def test_a_costly_file_is_stopped_by_a_cancel_and_by_its_time(monkeypatch):
    def converters():
        children = psutil.Process().children()
        return [each for each in children if any("converter" in word for word in each.cmdline())]

    costly = pdf(*[written("Plan") + DRAWING * 100_000] * 40)
    converting = asyncio.create_task(text_of(costly, "plans.pdf"))
    (process,) = await until(converters)
    await stop(converting)
    assert not process.is_running()

    monkeypatch.setattr(reading, "_SECONDS", 0)
    document = await reading.read(costly, "plans.pdf", "pdf")
    assert (document.text, document.gaps[0][:21]) == ("[Page 1]\nPlan", "The rest was not read")
