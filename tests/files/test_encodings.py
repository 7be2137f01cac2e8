"""Text is read as it was written, in whichever encoding a spreadsheet saved it."""

import csv
import gzip
import io
import pickle

import pytest

import shadowserve
from shadowserve import DataError
from shadowserve.files.table import TableFile

from ..models.pmml_text import document
from ..support import run, run_json

# The last city of each East Asian list has a character that only Windows' form of the encoding has.
CITIES = {
    "cp1252": ["Köln", "São Paulo", "Besançon", "Málaga"],
    "cp1250": ["Łódź", "Gdańsk", "Wrocław", "Białystok"],
    "cp1251": ["Москва", "Казань", "Новосибирск", "Пермь"],
    "cp932": ["東京都", "さいたま市", "北海道", "髙松①"],
    "cp949": ["서울", "부산", "대구광역시", "똠방"],
    "gb18030": ["北京市", "上海市", "广东省", "𠮷林"],
    "cp950": ["臺北市", "高雄市", "新竹縣", "恒春"],
    "utf-8": ["Łódź", "Москва", "東京都", "Köln"],
}
# Without --encoding, these bytes are Liège in Windows-1252 as well as Ličge in Windows-1250.
UNCLEAR = "Liège"


def table(cities):
    return "id,city\n" + "".join(f"{number},{city}\n" for number, city in enumerate(cities))


def cities_in(path, **options):
    return TableFile(path, **options).read()["city"].to_pylist()


def city_model(path, weights):
    terms = "".join(f'<CategoricalPredictor name="city" value="{c}" coefficient="{w}"/>' for c, w in weights.items())
    model = f"""<RegressionModel functionName="regression">{{schema}}<RegressionTable intercept="0">{terms}
    </RegressionTable></RegressionModel>"""
    path.write_text(document({"city": "string"}, model), encoding="utf-8")


def predictions(done):
    return [float(line["prediction"]) for line in csv.DictReader(io.StringIO(done.stdout))]


@pytest.mark.parametrize("encoding", CITIES)
def test_the_encoding_is_detected(tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes(table(CITIES[encoding] * 3).encode(encoding))
    assert cities_in(tmp_path / "t.csv") == CITIES[encoding] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, name, encoding):
    text = "city\n東京都\n" if name == "t.csv" else '{"city": "東京都"}\n'
    (tmp_path / name).write_bytes(f"\ufeff{text}".encode(encoding))
    assert cities_in(tmp_path / name) == ["東京都"]
    assert cities_in(tmp_path / name, encoding="cp1252") == ["東京都"]


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_a_stray_byte_in_json_is_refused_and_garbles_no_other_row(tmp_path, name):
    (tmp_path / name).write_bytes('{"city": "München"}\n'.encode() * 200 + b'{"city": "caf\xe9"}\n')
    with pytest.raises(DataError, match="not text in utf-8"):
        cities_in(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "cp1251", "cp932"])
def test_text_that_is_not_ascii_may_begin_after_megabytes(tmp_path, encoding):
    cities = ["x" * 1000] * 2500 + CITIES[encoding]
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(table(cities).encode(encoding), 1))
    assert cities_in(tmp_path / "t.csv.gz") == cities


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (table(["Köln"]).encode("cp1252"), "utf-8"),
        (table(["x" * 1000] * 300 + ["Köln"]).encode("cp1252"), "ascii"),
        (table(["Köln" * 250] * 300).encode() + "7,Köln\n".encode("cp1252"), None),
        (b"\xef\xbb\xbf" + table(["Köln"]).encode("cp1252"), None),
        (table(["Köln"]).encode("utf-16-le"), None),
    ],
    ids=["wrong name", "wrong name, seen late", "two files joined", "false mark", "UTF-16 without a mark"],
)
def test_bytes_that_do_not_decode_are_refused(tmp_path, content, encoding):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(DataError, match=r"t\.csv is not text in .* --encoding"):
        cities_in(tmp_path / "t.csv", encoding=encoding)


@pytest.mark.parametrize("name", ["klingon", "base64", ""])
def test_an_unknown_encoding_is_refused(tmp_path, name):
    (tmp_path / "t.csv").write_text(table(["Bonn"]))
    with pytest.raises(DataError, match=f'--encoding is "{name}", which is not a known encoding'):
        TableFile(tmp_path / "t.csv", encoding=name)


def test_a_spark_executor_reads_in_the_named_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes(table([UNCLEAR]).encode("cp1252"))
    copy = pickle.loads(pickle.dumps(TableFile(tmp_path / "t.csv", encoding="cp1252")))
    assert copy.read()["city"].to_pylist() == [UNCLEAR]


def test_predict_scores_russian_categories_and_says_how_it_read_them(tmp_path):
    city_model(tmp_path / "m.pmml", {city: number + 1 for number, city in enumerate(CITIES["cp1251"])})
    (tmp_path / "t.csv").write_bytes(table(CITIES["cp1251"]).encode("cp1251"))
    done = run("predict", "m.pmml", "t.csv", cwd=tmp_path)
    assert predictions(done) == [1, 2, 3, 4]
    assert "'t.csv' is read as cp1251. If 'Москва' is misspelled" in done.stderr


def test_pack_predict_and_judge_take_an_encoding(tmp_path):
    city_model(tmp_path / "m.pmml", {UNCLEAR: 5})
    (tmp_path / "t.csv").write_bytes(f"city,score\n{UNCLEAR},5\nMons,0\n".encode("utf-16-le"))
    named = ("--encoding", "utf-16-le")
    run("pack", "m.pmml", "--name", "m", "--golden", "t.csv", "--sample", "t.csv", *named, cwd=tmp_path)
    assert predictions(run("predict", "m:1", "t.csv", *named, cwd=tmp_path)) == [5, 0]
    run("judge", "m:1", "t.csv", "-o", "judged.csv", *named, cwd=tmp_path)
    assert TableFile(tmp_path / "judged.csv").read(["label"])["label"].to_pylist() == [5, 0]


def test_statistics_are_read_in_the_named_encoding(tmp_path):
    model = """<RegressionModel functionName="regression">{schema}<RegressionTable intercept="0">
    <NumericPredictor name="pièces" coefficient="1"/></RegressionTable></RegressionModel>"""
    (tmp_path / "m.pmml").write_text(document({"pièces": "double"}, model), encoding="utf-8")
    (tmp_path / "s.csv").write_bytes("name,min,max\npièces,0,8\n".encode("cp850"))
    options = {"stats": tmp_path / "s.csv", "scale": "minmax", "encoding": "cp850", "project": tmp_path}
    assert shadowserve.pack(tmp_path / "m.pmml", name="m", **options).predict({"pièces": 2}).predictions == [0.25]


def test_evaluate_and_threshold_read_both_files_in_the_named_encoding(tmp_path):
    (tmp_path / "s.csv").write_bytes("id,modèle\n1,0.9\n2,0.2\n3,0.7\n4,0.1\n".encode("cp850"))
    (tmp_path / "l.csv").write_bytes("id,label\n1,impayé\n2,réglé\n3,impayé\n4,réglé\n".encode("cp850"))
    options = ("s.csv", "--labels", "l.csv", "--score", "modèle", "--positive", "impayé", "--encoding", "cp850")
    report = run_json("evaluate", *options, cwd=tmp_path)
    assert report["models"]["modèle"]["metrics"]["roc_auc"]["value"] == 1
    assert run_json("threshold", *options, "--f1", cwd=tmp_path)["model"] == "modèle"
    columns = {"labels": tmp_path / "l.csv", "scores": ["modèle"], "positive": "impayé"}
    assert shadowserve.evaluate(tmp_path / "s.csv", encoding="cp850", **columns)["models"] == report["models"]
