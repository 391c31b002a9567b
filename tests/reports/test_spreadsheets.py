import csv

from streamseg.reports.spreadsheets import write_csv


def test_write_csv_escapes_formulas_but_not_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", ["a"], [["=1+1"], ["\t@x"], ["-a"], [-1.5], ['b,"c"'], [None]])
    with (tmp_path / "a.csv").open(newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == ["a", "'=1+1", "'\t@x", "'-a", "-1.5", 'b,"c"', ""]
