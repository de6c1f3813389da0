"""Finding and reading spec files, however people name and save them."""

from pathlib import Path

import pytest

from oml_runner.core.errors import InputError
from oml_runner.study.spec.document import MAX_PARENTS
from oml_runner.study.spec.study import expand
from support.commands import TINY_SINE, write_spec

ACCENTED = f'description = """β\nété"""\n{TINY_SINE}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_windows_encodings_and_line_ends(study, encoding, line_end):
    Path("saved.toml").write_bytes(ACCENTED.replace("\n", line_end).encode(encoding))
    saved = expand("saved.toml")
    assert (saved.description, saved.points) == ("β\nété", study().points)


@pytest.mark.parametrize(
    ("content", "expected"),
    [("\n# été".encode("cp1252"), "line 2 isn't valid UTF-8"), (b"a = 1\0", "as UTF-8")],
)
def test_an_encoding_that_would_have_to_be_guessed(content, expected):
    Path("saved.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"saved\.toml: .*{expected}"):
        expand("saved.toml")


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("kind = “oml”", "straight quotes"),
        ("steps =\N{NO-BREAK SPACE}5", "invisible space"),
        (r'folder = "C:\Users\me"', "forward slashes"),
        ("lr = 0,03", "as 0.03"),
        ("lr = .03", "zero before"),
        ("halves = True", "lower case"),
        ("kind = oml", "in quotes"),
        ("```toml", "Markdown"),
        ("steps: 5", "KEY = VALUE"),
        ("seeds = [1]", "once"),
    ],
)
def test_bad_syntax_gets_its_line_and_a_fix(refusal, line, fix):
    message = refusal(text=f"seeds = [0]\n{line}\n")
    assert message.startswith("tiny.toml: isn't valid TOML")
    assert "line 2" in message
    assert fix in message


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_spec_finds_its_parent_from_any_folder(study, tmp_path, monkeypatch, separator):
    folder = tmp_path / "home" / "mes études 100%s"
    (folder / "base").mkdir(parents=True)
    write_spec(folder / "base", name="père")
    write_spec(folder, f"extends = 'base{separator}père.toml'", "été 5% ~1")
    monkeypatch.setenv("HOME", str(folder.parent))
    found = expand("~/mes études 100%s/été 5% ~1.toml")
    assert (found.name, found.points) == ("été 5% ~1", study().points)


def test_a_file_whose_own_name_starts_with_a_tilde():
    assert expand(write_spec(".", name="~draft")).name == "~draft"


def test_an_own_file_wins_over_a_shipped_name_and_a_folder_does_not():
    Path("quickstart").mkdir()
    assert len(expand("quickstart").points) == 2
    write_spec(".", name="quickstart")
    assert len(expand("quickstart").points) == 1


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("quikstart", "Did you mean 'quickstart'"),
        ("tiy.toml", "Did you mean 'tiny.toml'"),
        # An edited copy, looked for in the wrong folder, must not run as the original.
        ("quickstart.toml", "neither a file nor a shipped spec"),
        (".", "is a folder"),
        pytest.param("x" * 5000, "neither a file", id="too long"),
    ],
)
def test_a_spec_that_is_not_there(spec, expected):
    write_spec(".")
    with pytest.raises(InputError, match=expected):
        expand(spec)


@pytest.mark.parametrize("name", ["..", ".", "line\nbreak", "é" * 101])
def test_a_name_that_could_not_safely_name_a_folder(name):
    with pytest.raises(InputError, match="Rename the file"):
        expand(write_spec(".", name=name))


@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        ('"tiny.toml"', "tiny.toml: extends: goes in a circle"),
        ('"other"', "circle: tiny.toml -> other.toml -> tiny.toml"),
        ('"othre.toml"', "Did you mean 'other.toml'?"),
        ('["a", "b"]', "one file name"),
    ],
)
def test_a_bad_parent(refusal, parent, expected):
    write_spec(".", 'extends = "tiny"', "other")
    assert expected in refusal(text=f"extends = {parent}")


def test_the_limit_on_parents(study, refusal):
    write_spec(".", name="1")
    for number in range(2, MAX_PARENTS + 2):
        write_spec(".", f'extends = "{number - 1}"', number)
    assert study(text=f'extends = "{MAX_PARENTS}"').points
    assert f"limit of {MAX_PARENTS}" in refusal(text=f'extends = "{MAX_PARENTS + 1}"')
