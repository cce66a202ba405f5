"""Turns one file into text, or a photo into one that a model takes. It runs as a program.

Its arguments are the file's kind and the seconds that it may take. It reads the file from standard
input, and prints JSON. Each kind imports its own library, so that a start pays for only one.
"""

import base64
import ctypes
import datetime
import io
import json
import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

_MOST_MEMORY = 2 * 1024**3
_MOST_CHARACTERS = 16 * 1024**2
_MOST_IMAGE_BYTES, _LONGEST_SIDE = 5_000_000, 4096
_TAKEN_BY_MODELS = {"JPEG": "jpeg", "PNG": "png", "GIF": "gif", "WEBP": "webp"}
_ORIENTATION = 0x112


class Gap(str):
    """A sentence about a part that could not be read."""


def html(data: bytes | str) -> Iterator[str]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    converter = MarkdownConverter(
        heading_style="ATX", strip=["img"], escape_underscores=False, escape_asterisks=False
    )
    yield converter.convert_soup(BeautifulSoup(data, "html.parser")).strip()


def word(data: bytes) -> Iterator[str]:
    import mammoth

    without_pictures = mammoth.images.img_element(lambda _: {})
    yield from html(mammoth.convert_to_html(io.BytesIO(data), convert_image=without_pictures).value)


def sheets(data: bytes) -> Iterator[str]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for name in book.sheet_names:
        yield f"[Sheet {name}]"
        for number, row in enumerate(book.get_sheet_by_name(name).to_python(False), 1):
            if cells := _row(map(_cell, row)):
                yield f"Row {number}: {cells}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # A spreadsheet shows no more digits.
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)


def _row(cells: Iterable[str]) -> str:
    return " | ".join(" ".join(cell.split()) for cell in cells).rstrip(" |")


def slides(data: bytes) -> Iterator[str]:
    from pptx import Presentation

    for number, slide in enumerate(Presentation(io.BytesIO(data)).slides, 1):
        yield f"[Slide {number}]"
        yield from _texts_of_shapes(slide.shapes)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes and notes.text:
            yield f"Notes: {notes.text}"


def _texts_of_shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        yield from _texts_of_shapes(getattr(shape, "shapes", ()))
        if shape.has_text_frame and shape.text_frame.text:
            yield shape.text_frame.text.replace("\v", "\n")
        if getattr(shape, "has_table", False):
            yield from (_row(cell.text for cell in row.cells) for row in shape.table.rows)
        for plot in shape.chart.plots if getattr(shape, "has_chart", False) else ():
            yield _row(["Chart", *plot.categories])
            yield from (_row([each.name, *map(_cell, each.values)]) for each in plot.series)


def notebook(data: bytes) -> Iterator[str]:
    def joined(lines: Iterable[str]) -> str:
        return "".join(lines).rstrip("\n")

    for number, cell in enumerate(json.loads(data)["cells"], 1):
        yield f"[Cell {number}, {cell['cell_type']}]\n{joined(cell['source'])}"
        for output in cell.get("outputs", ()):
            shown = output.get("data", {})
            if any(kind.startswith("image/") for kind in shown):
                yield "[Its output has an image, which is left out.]"
            elif "ename" in output:
                yield f"[Its error]\n{output['ename']}: {output['evalue']}"
            elif text := joined(output.get("text") or shown.get("text/plain") or ()):
                yield f"[Its output]\n{text}"


def pdf(data: bytes) -> Iterator[str]:
    import pypdfium2

    document = pypdfium2.PdfDocument(data)
    document.init_forms()
    for number, page in enumerate(document, 1):
        text = page.get_textpage().get_text_bounded().replace("\r\n", "\n")
        text = text.replace("\x02", "").replace("\ufffe", "")  # Its marks for a broken word.
        whole = "\n".join(filter(None, [text.strip(), *_annotations(document, page)]))
        if whole:
            yield f"[Page {number}]\n{whole}"
        elif next(page.get_objects(), None):
            yield Gap(f"Page {number} has no text, and may be a scan.")
        page.close()


def _annotations(document: Any, page: Any) -> Iterator[str]:
    """A form's entries and readers' comments, which are no part of the page's own text."""
    import pypdfium2.raw as pdfium

    def text_from(function: Any, *arguments: Any) -> str:
        size = function(*arguments, None, 0)
        buffer = ctypes.create_string_buffer(size)
        function(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), size)
        return buffer.raw.decode("utf-16-le", errors="replace").rstrip("\0")

    form = document.formenv
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        if pdfium.FPDFAnnot_GetSubtype(annotation) == pdfium.FPDF_ANNOT_WIDGET and form:
            name = text_from(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
            name = name or text_from(pdfium.FPDFAnnot_GetFormFieldName, form, annotation)
            if value := text_from(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation):
                yield f"[Form field {name}] {value}"
        elif comment := text_from(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents"):
            yield f"[Comment] {comment}"
        pdfium.FPDFPage_CloseAnnot(annotation)


def image(data: bytes) -> str:
    """Its `data:` URL. Model servers ignore the tag that says which way is up."""
    from pi_heif import register_heif_opener
    from PIL import Image, ImageOps

    register_heif_opener()
    formats = (*_TAKEN_BY_MODELS, "HEIF", "AVIF", "BMP", "TIFF")
    picture = Image.open(io.BytesIO(data), formats=formats)
    picture.load()
    kind = _TAKEN_BY_MODELS.get(str(picture.format))
    is_upright = picture.getexif().get(_ORIENTATION, 1) == 1
    if not (kind and is_upright and len(data) <= _MOST_IMAGE_BYTES):
        upright = ImageOps.exif_transpose(picture).convert("RGBA")
        photo = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        kind, side, data = "jpeg", _LONGEST_SIDE, b""
        while not 0 < len(data) <= _MOST_IMAGE_BYTES:
            photo.thumbnail((side, side))
            photo.convert("RGB").save(saved := io.BytesIO(), "JPEG", quality=90)
            data, side = saved.getvalue(), side * 3 // 4
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def convert(kind: str, data: bytes, seconds: float) -> dict[str, object]:
    """With 0 seconds it stops at the first text, which shows that the file can be read."""
    if kind == "image":
        return {"text": image(data)}
    readers = {"pdf": pdf, "word": word, "sheets": sheets, "slides": slides}
    reader = (readers | {"html": html, "notebook": notebook})[kind]
    parts, gaps, size = list[str](), list[str](), 0
    for part in reader(data):
        if size > _MOST_CHARACTERS or (size and time.process_time() > seconds):
            gaps.append("The rest was not read, as it is too long or takes too much time.")
            break
        if isinstance(part, Gap):
            gaps.append(part)
        else:
            parts.append(part)
            size += len(part)
    return {"text": "\n".join(parts)[:_MOST_CHARACTERS], "gaps": gaps}


def main(kind: str, seconds: float) -> None:
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (int(seconds) + 15,) * 2)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY,) * 2)
    try:
        result = convert(kind, sys.stdin.buffer.read(), seconds)
    except MemoryError:
        result = {"error": "it needs too much memory"}
    except Exception as error:  # A damaged file may raise anything.
        is_unknown = type(error).__name__ == "UnidentifiedImageError"
        cause = "it is no JPEG, PNG, WebP, GIF or HEIC image" if is_unknown else str(error)
        result = {"error": cause[:200].rstrip(".") or type(error).__name__}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
