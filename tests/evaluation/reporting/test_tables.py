import csv
import io

from markdown_it import MarkdownIt

from insulens.evaluation.reporting.tables import Number, Table, to_percent

NAME = "=a|b_c & <i>*50%*</i> [x](y) _z_"
TABLE = Table(
    ["model", "AP", "gap"],
    [
        [NAME, Number(80.04, standard_deviation=1.26), to_percent(-0.02, (-0.05, 0.01))],
        ["β", Number(None), Number(0)],
    ],
    ["A note."],
)


def test_markdown_escapes_names():
    page = MarkdownIt().enable("table").render(TABLE.to_markdown())
    assert ">=a|b_c &amp; &lt;i&gt;*50%*&lt;/i&gt; [x](y) _z_</td>" in page
    assert ">80.0 ± 1.3</td>" in page
    assert ">-2.0 [-5.0, 1.0]</td>" in page


def test_csv_has_plain_numbers_and_no_formula(tmp_path):
    TABLE.write_csv(tmp_path / "table.csv")
    assert list(csv.reader(io.StringIO((tmp_path / "table.csv").read_text("utf-8")))) == [
        ["\ufeffmodel", "AP", "AP sd", "gap", "gap low", "gap high"],
        [f"'{NAME}", "80.04", "1.26", "-2.0", "-5.0", "1.0"],
        ["β", "", "", "0", "", ""],
    ]


def test_csv_escapes_formula_after_semicolon(tmp_path):
    Table(["model"], [["a;=b"]]).write_csv(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_bytes() == b"model\r\na;'=b\r\n"


def test_latex_is_ascii_and_escaped():
    text = TABLE.to_latex()
    assert text.isascii()
    assert r"=a\textbar{}b\_c \& \textless{}i" in text
    assert r"$\beta$ & - & 0.0 \\" in text
