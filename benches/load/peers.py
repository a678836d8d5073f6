"""The benchmark's work in Python: making workbooks and PDFs, and what peers do with them.

The first argument names a function here, and the others are its own.
"""

import datetime
import pathlib
import random
import sys

WORDS = ["order", "refund", "office", "invoice", "delivery", "customer", "payment", "broken"]


def make_workbook(path: str, rows: str) -> None:
    import xlsxwriter

    chance = random.Random(1)
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "day", "amount", "quantity", "kind", "note"])
        for row in range(1, int(rows) + 1):
            day = datetime.date(2030, 1, 1) + datetime.timedelta(row % 365)
            amount = chance.randrange(500_000) / 100
            kind = chance.choice(WORDS)
            sheet.write_row(row, 0, [row, day, amount, row % 50, kind, f"note {row}"])


def make_pdfs(folder: str, files: str) -> None:
    """Each has three pages of 40 lines, in a font that it embeds."""
    from reportlab.pdfbase import pdfmetrics, ttfonts
    from reportlab.pdfgen.canvas import Canvas

    chance = random.Random(1)
    pdfmetrics.registerFont(ttfonts.TTFont("Vera", "Vera.ttf"))
    pathlib.Path(folder).mkdir()
    for number in range(int(files)):
        canvas = Canvas(f"{folder}/{number}.pdf")
        for _ in range(3):
            canvas.setFont("Vera", 10)
            for line in range(40):
                canvas.drawString(50, 780 - 14 * line, " ".join(chance.choices(WORDS, k=10)))
            canvas.showPage()
        canvas.save()


def make_zip(path: str, member: str) -> None:
    import zipfile

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        archive.write(member, "rows.csv")


def make_gzip(path: str, source: str) -> None:
    import gzip
    import shutil

    with open(source, "rb") as plain, gzip.open(path, "wb", compresslevel=6) as packed:
        shutil.copyfileobj(plain, packed)


def load_workbook(path: str, engine: str, url: str) -> None:
    """Loads the table `t` by COPY, which is far quicker than `to_sql`."""
    import pandas
    import psycopg

    frame = pandas.read_excel(path, engine=engine)
    statement = "COPY t FROM STDIN (FORMAT csv)"
    with psycopg.connect(url) as connection, connection.cursor().copy(statement) as copy:
        copy.write(frame.to_csv(index=False, header=False))


def count_words(folder: str) -> None:
    import pypdf

    readers = map(pypdf.PdfReader, pathlib.Path(folder).iterdir())
    pages = (page for reader in readers for page in reader.pages)
    print("words", sum(len(page.extract_text().split()) for page in pages), sep="\n")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
