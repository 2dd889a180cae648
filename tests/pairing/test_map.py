import numpy as np
import pytest


def test_rules_override_names(diff, normal):
    a, b = normal(2, 8, 8)
    report = diff({"a": a, "b": b}, {"a": b, "b": a}, "--exact", rules="a = b\nb = a  # swapped\n")
    assert report["ok"]
    assert report.tensor("a")["paired_by"] == "map"
    assert report.tensor("a")["pairing_detail"] == "line 2 of the map"


def test_numbers_offsets_and_wildcards(diff, model):
    run = {f"{name[9:]}_{int(name[7]) + 1}": value for name, value in model().items() if name != "embedding"}
    report = diff(model(), run, "--exact", "--strict", rules="layers.{n}.* = *_{n+1}\nignore embedding")
    assert report["ok"]
    assert report.partners["out_5"] == "layers.4.out"
    assert "line 2 of the map leaves out 1 tensor" in report.notes


def test_parts_quotes_and_escapes(diff, normal):
    a, b = normal(2, 4, 8)
    rules = '\ufeff"first one" + \\{second\\} = "a = \\"b\\""\r\n'
    report = diff({"first one": a, "{second}": b}, {'a = "b"': np.hstack([a, b])}, "--exact", "--strict", rules=rules)
    assert report["ok"]
    assert report["compared"] == 2


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_map_reads_the_same_however_it_was_saved(kernelscope, save, normal, tmp_path, line_end, encoding):
    a, b = normal(2, 8, 8)
    (tmp_path / "rules").write_text("# swapped\na = é\n\né = a\n", encoding, newline=line_end)
    result = kernelscope("diff", save({"a": a, "é": b}), save({"a": b, "é": a}), "--json", "--map", tmp_path / "rules")
    assert result.returncode == 0
    assert "line 4 of the map" in result.stdout


def test_parts_that_do_not_add_up_are_a_mismatch(diff, normal):
    report = diff({"a": normal(4, 8), "b": normal(4, 8)}, {"ab": normal(5, 13)}, rules="a + b = ab")
    assert report.fault == ("ab", "mismatch")


def test_repeats_can_stand_for_layers(diff, normal):
    a, b = normal(2, 4, 8)
    assert diff({"l0": a, "l1": b}, {"x": a, "x#2": b}, "--exact", "--strict", rules="l{n} = x#{n+1}")["ok"]


def test_a_square_transposition_can_be_declared(diff, normal):
    weight = normal(16, 16)
    assert diff({"w": weight}, {"w": weight.T}, "--exact", rules="w = w | transposed")["ok"]


def test_a_spread_can_be_declared(diff, normal):
    x = normal(8, 16)
    ranks = [{"x": x}, {"x": 0 * x}]
    assert diff({"x": x}, ranks)["first_fault"]["rank"] == 1
    assert diff({"x": x}, ranks, rules="x = x | sum")["ok"]
    assert diff({"x": x}, [{"x": x[:4]}, {"x": x[4:]}], rules="x = x | split -1").fault[0] == "x"


def test_a_rule_that_does_nothing_is_reported(diff, normal):
    tensors = {"a": normal(8)}
    assert "line 1 of the map matches nothing in the run" in diff(tensors, tensors, rules="a = typo").notes


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a=b", "with blanks around"),
        ("a = ", "a name is missing"),
        ('"a = b', "quote is not closed"),
        ("a{n} = b{m}", "different placeholders"),
        ("a{n = b", "is not closed"),
        ("a{n*2} = b{n}", "different placeholders"),
        ("*.* = *.*", "only one"),
        ("a + b = c + d", "only one side"),
        ("a = b | sideways", "not a layout"),
        ("a = b | split", "needs an axis"),
        ("ignore", "needs a name"),
    ],
)
def test_a_bad_rule_names_its_line(kernelscope, save, normal, tmp_path, line, cause):
    (tmp_path / "rules").write_text(f"# comment\n{line}\n")
    side = save({"a": normal(4)})
    result = kernelscope("diff", side, side, "--map", tmp_path / "rules")
    assert result.returncode == 2
    assert "rules:2: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize("option", ["--map", "--baseline"])
def test_a_missing_file_is_named(kernelscope, save, normal, tmp_path, option):
    side = save({"a": normal(4)})
    result = kernelscope("diff", side, side, option, tmp_path / "absent")
    assert result.returncode == 2
    assert f"{tmp_path / 'absent'}: " in result.stderr
    assert "No such file" in result.stderr
