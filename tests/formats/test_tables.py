"""Tables: read as people save them, fitted, and queried."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from fuzzing import GOLDEN
from hypothesis import given
from hypothesis import strategies as st

import inr
from inr.cli import main
from inr.formats.options import ReadOptions
from inr.formats.signals import read_signal
from inr.formats.tables import read_table, write_table

ROWS = [[0.5, -1, 1250.5], [2, 3.25, 7], [4, 5, 0.001]]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def read(text, **options):
    Path("a.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_signal("a.CSV", ReadOptions(**options))


def query(capsys, file, text, *options):
    Path("points.csv").write_text(text, encoding="utf-8")
    capsys.readouterr()
    assert main(["query", str(file), "points.csv", *options]) == 0
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


@pytest.mark.parametrize(
    "text",
    [
        "x,y,v\n0.5,-1,1250.5\n2,3.25,7\n4,5,1e-3",
        "\ufeffsep=;\r\nx;y;v;;\r\n0,5;-1;1250,5;;\r\n;;;;\r\n2;3,25;7;;\r\n4;5;0,001;;\r\n",
        'Survey,,\n2024,,\n\n"x","y","v"\nm,m,K\n0.5, −1, 1250.5\n# again\n2,3.25,"7"\n4,5,1.0D-3\n9,9,NA\n8,8,\n',
        'tag,x,y,v\n#1,0.5,-1,"1,250.5"\n#2,2,3.25,7\n#3,4,5,0.001',
        "x;y;v\n0,5;-1;1.250,5\n2;3,25;7\n4;5;0,001",
        "# x y v\n  0.5  -1  1250.5\n  2  3.25  7 \n  4  5  0.001\n",
        ',station,v,x,y\n0,Ås,1250.5,0.5,-1\n1,"B, north",7,2,3.25\n2,C,0.001,4,5\n',
        "name,x,y,v\n# 1,0.5,-1,1250.5\n# 2,2,3.25,7\n# a remark, with 2 numbers, 3\nC,4,5,0.001",
        "Station 12,45.0,7.5\nSurvey,Berlin,June\nx,y,v\n0.5,-1,1250.5\n2,3.25,7\n4,5,0.001",
        "x;y;v\n0.5;-1;1250,5\n2;3.250;7\n4;5.0;0,001",
        "x,y,v,remark\n0.5,-1,1250.5,dry\n2,3.25,7,\n4,5,0.001,wet",
        "No.,x,y,v\n1,0.5,-1,1250.5\n2,2,3.25,7\n3,4,5,0.001",
        "id\tx\ty\tv\n7\t0.5\t-1\t1250.5\n8\t2\t3.25\t7\n9\t4\t5\t.001\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    samples = read(text)
    assert samples.names == ("x", "y", "v") and np.hstack([samples.points, samples.values]).tolist() == ROWS


@pytest.mark.parametrize(
    ("header", "options", "names"),
    [
        ("a,b,c,d", {}, "a b c d"),
        ("lon,lat,depth_m,salt", {}, "lon lat depth_m salt"),
        ("lat,lon,z,NO", {}, "lat lon z NO"),
        ("index,t,lat,lon", {}, "t lat lon index"),
        ("x,y,z,cell_id", {}, "x y z cell_id"),
        ("x,y,u,v", {"values": "V, u"}, "x y v u"),
        ("x,y,u,v", {"points": "y,x"}, "y x u v"),
        ("x,y,u,v", {"points": "1,2", "values": "4"}, "x y v"),
    ],
)
def test_columns_are_chosen_by_their_names_or_by_options(header, options, names):
    assert read(f"{header}\n1,2,3,4\n5,6,7,8", **options).names == tuple(names.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("x,v\n", "no rows of numbers"),
        ("x,y,u,v\n1,2,3,4", "u, v may hold values or coordinates.*--input.values"),
        ("T,x,y\n1,2,3", "T, x, y may hold values or coordinates"),
        ("0,1,2\n0.5,1.5,2.5", "may be a sample or a header"),
        ("temp,salt,depth\n1,2,3", "temp, salt may hold"),
        ("x,y,z,rain\n1,2,3,\n4,5,6,NA", "its column rain is empty"),
        ("lat,lon,soil\n1,2,clay", "lat, lon may hold"),
        ("NO,x,y,v\n7,2,3,4\n9,1,1,1", "NO, v may hold"),
        ("lat;lon;v\n52.123;13.456;1,5\n52.223;13.556;2,5", "line 2 has '52.123' for lat, whose point"),
        ("x;v\n0.5;1,250\n2;3", "line 2 has '1,250' for v, whose comma"),
        ("x,y,v\n1,2,3\n# 4,5,6\n7,8,9", "line 3 has '# 4' for x"),
        ("1,2,oops\n3,4,5\n6,7,8\n1,1,1", "line 1 has 'oops' for column 3"),
        ("x;v\n1;1,250\n2;3", "line 2 has '1,250' for v, whose comma"),
        ("site,x,v\na,1,2\nb,3,4\nTotal,4,6", "line 4 has 'Total'"),
        ("x,v\n#DIV/0!,2\n3,4\n5,6", "line 2 has '#DIV/0!' for x"),
        ("x,y,v\n1,oops,2\n3,4,5\n6,7,8\n1,1,1", "line 2 has 'oops' for y"),
        ("x,v\n1,oops\n3,4\n5,6\n7,8", "line 2 has 'oops' for v"),
        ("time,x,v\n2024-01-02,1,2\n2024-01-03,1,2", "line 2 has '2024-01-02' for time"),
        ("x,v\n1,2\n3,4\n,6", "line 4 has no x"),
        ("x,y,v\n1,2,3\n4,5,6\n7,8", "line 4 has 2 cells"),
        ("x,y,soil\n1,2,clay\n3,4,sand", "x, y may hold values or coordinates"),
        ("a,b,wet\n1,2,True\n3,4,False", "'True' for wet"),
        ("x,v\n1,2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_in_doubt_is_refused_with_its_cause(text, message):
    with pytest.raises(inr.InrError, match=f"cannot read a.CSV: .*{message}"):
        read(text)


@given(st.lists(st.tuples(*[st.floats(allow_nan=False)] * 3), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_written_numbers_and_names_are_read_back(rows, delimiter):
    with open("a.csv", "w", encoding="utf-8", newline="") as file:
        write_table(file, ["=x()", 'a, "b"', "-θ"], rows, delimiter)
    table = read_table(Path("a.csv"))
    assert table.names == ["=x()", 'a, "b"', "-θ"] and table.numbers([0, 1, 2]).tolist() == [*map(list, rows)]


@pytest.mark.parametrize("count", [120, 900])
def test_a_fitted_table_reports_its_error_on_unseen_samples_and_is_queried_by_name(count, capsys):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, count)) * [[3], [200]]
    noisy = np.sin(x) + y / 100 + rng.normal(0, 0.05, count)
    noisy[:5] = -9999
    np.savetxt("a.csv", np.c_[x, y, noisy], delimiter=",", header="x,y,=T", comments="")
    assert main(["fit", "a.csv", "--nodata", "-9999", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["held_out_rmse"] == pytest.approx(0.05, rel=0.35)
    header, row = query(capsys, "a.csv.inrz", "note,Y,x\n@me,100,1\n", "--gradient")
    assert header == ["note", "Y", "x", "'=T", "d(=T)/d(x)", "d(=T)/d(Y)"] and row[:3] == ["'@me", "100", "1"]
    np.testing.assert_allclose(np.array(row[3:], float), [np.sin(1) + 1, np.cos(1), 0.01], rtol=0.15)
    original = Path("a.csv").read_bytes()
    assert main(["query", "a.csv.inrz", "points.csv", "-o", "a.csv"]) == 1 and Path("a.csv").read_bytes() == original
    assert [main(["query", "a.csv.inrz", "points.csv", "-o", "b.csv"]) for _ in range(2)] == [0, 1]
    Path("points.csv").write_text("east,north\n1,2\n")
    assert main(["query", "a.csv.inrz", "points.csv"]) == 1 and "--points" in capsys.readouterr().err


@pytest.mark.parametrize("header", ["depth,lat,lon", "z,y,x", "x,z,y"])
def test_a_height_beside_a_position_is_the_value(header):
    assert read(f"{header},remark\n1,2,3,a\n5,6,7,b").names[-1] in ("depth", "z")


def test_the_result_line_names_the_columns(capsys):
    np.savetxt("a.csv", np.random.default_rng(0).random((11, 3)), delimiter=",", header="NO,x,y", comments="")
    assert main(["fit", "a.csv"]) == 0 and capsys.readouterr().out.startswith("a.csv.inrz: NO as a function of x, y, ")


def test_a_fitted_table_is_gridded_under_its_own_names():
    assert main(["decode", str(GOLDEN / "v3-table.inrz"), "-o", "a.nc", "--resolution", "20"]) == 0
    array = xr.load_dataarray("a.nc")
    assert array.dims == ("x", "y (µm)") and abs(array - np.sin(3 * array.x)).max() < 0.01


def test_tables_in_a_folder_are_not_fitted(capsys):
    Path("in").mkdir()
    Path("in/a.csv").write_text("x,v\n1,2\n3,4\n")
    assert main(["fit", "in"]) == 1 and "a.csv" in capsys.readouterr().err and not list(Path("in").glob("*.inrz"))
