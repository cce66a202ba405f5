"""Small documents and photos, made in memory."""

import io
import zipfile
import zlib

from PIL import Image


def picture(format="PNG", size=(32, 16), orientation=None):
    """Its left half is blue."""
    image, exif = Image.new("RGB", size, "white"), Image.Exif()
    image.paste("blue", (0, 0, size[0] // 2, size[1]))
    if orientation:
        exif[0x112] = orientation
    image.save(saved := io.BytesIO(), format, exif=exif)
    return saved.getvalue()


def pdf(*pages, annotation=None):
    """Each page is its drawing commands. The `annotation` is on the first."""
    font = b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = b" ".join(b"%d 0 R" % (4 + 2 * number) for number in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%s>>"
        % (b"/AcroForm<</Fields[3 0 R]>>" if annotation else b""),
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(pages), kids),
        b"<</Type/Annot/Rect[200 700 300 720]%s>>" % (annotation or b""),
    ]
    for number, commands in enumerate(map(zlib.compress, pages)):
        marks = b"/Annots[3 0 R]" if annotation and not number else b""
        page = b"/Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents %d 0 R" % (5 + 2 * number)
        stream = b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (
            len(commands),
            commands,
        )
        objects += [b"<<%s%s%s>>" % (page, font, marks), stream]
    body, table = b"%PDF-1.7\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, each in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, each)
    end = b"trailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % (len(objects) + 1, len(body))
    return body + table + end


def written(text):
    return b"BT /F 12 Tf 60 700 Td (%s) Tj ET\n" % text.encode()


def docx(body):
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as package:
        xml = f'<w:document xmlns:w="{space}"><w:body>{body}</w:body></w:document>'
        package.writestr("word/document.xml", xml)
    return packed.getvalue()


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'
