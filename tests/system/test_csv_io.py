import pytest

from insulens.system.csv_io import read_table
from insulens.system.errors import InsulensError


@pytest.fixture
def read_text_table(tmp_path):
    def read_text_table(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "a.csv", {"photo": ("file name",), "group": ()}, {"note": ()})

    return read_text_table


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('photo,group\n"é,1.jpg",7', 2),
        ("\ufeffPhoto;GROUP\r\né,1.jpg;7\r\n;\r\n\r\n", 2),
        ("sep=;\nphoto;group;\né,1.jpg;7;\n", 3),
        ("Groups of photos\t\t\n\t\t\n\tGroup (no.)\t File_Name \n\t7\té,1.jpg\n", 4),
        ('photo, group\r\r"é,1.jpg", 7\rphoto,group', 3),
        ('"Two\nlines"\nphoto|other|group\né,1.jpg|x|7', 4),
    ],
)
def test_read_table_format_variants_give_same_row(read_text_table, text, line):
    [row] = read_text_table(text)
    assert (row.line, row.cells) == (line, {"photo": "é,1.jpg", "group": "7", "note": ""})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row with photo, group"),
        ("a.jpg,7", "no header row with photo, group"),
        ("photo,group\n\na,1.jpg,7", "line 3: more cells than headings"),
        ("photo,group,Group\na,1,2", "line 1: two columns"),
        ('photo,group\na,"1\nb,2\nc,3\n', "line 2: .* quotation mark"),
    ],
)
def test_read_table_ambiguous_content_raises(read_text_table, text, message):
    with pytest.raises(InsulensError, match=message):
        read_text_table(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_table_non_utf8_raises(read_text_table, encoding):
    with pytest.raises(InsulensError, match="CSV UTF-8"):
        read_text_table("photo,group\né,1", encoding)
