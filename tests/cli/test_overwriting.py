from pathlib import Path

import pytest

import jaxsid
from jaxsid.model.files import save_tree

COMMANDS = {
    "fit LOG --out": "set.jaxsid",
    "predict MODEL LOG --out": "out.csv",
    "predict MODEL LOG --interval 0.9 --out": "out.csv.gz",
    "report MODEL LOG --member 0 --out": "page.html",
    "export MODEL --member 0 --to c --out": "plant.c",
    "export MODEL --member 0 --to casadi --out": "plant.casadi",
}


@pytest.fixture
def command(cli, plant):
    def call(text, **expected):
        if text.startswith("export"):
            pytest.importorskip("casadi")
        files = {"LOG": plant.log, "MODEL": plant.model}
        return cli(*(files.get(word, word) for word in text.split()), **expected)

    return call


@pytest.mark.parametrize(("text", "name"), COMMANDS.items())
def test_only_its_own_kind_is_replaced_without_force(command, plant, monkeypatch, text, name):
    monkeypatch.setattr(jaxsid, "identify", lambda *_, **__: plant.front)
    out, measured = Path(name), plant.log.read_bytes()
    out.write_bytes(measured)
    assert "--force" in command(f"{text} {name}", status=2).err
    assert out.read_bytes() == measured
    command(f"{text} {name} --force")
    assert out.read_bytes() != measured
    command(f"{text} {name}")


@pytest.mark.parametrize("header", ['"u","y"', '"u"', "y", '"y","valve"', "", "1,2"])
def test_predict_keeps_every_table_but_its_own(command, header):
    Path("run.csv").write_text(f"{header}\n1,2\n")
    command("predict MODEL LOG --out run.csv", status=2)
    assert Path("run.csv").read_text() == f"{header}\n1,2\n"


def test_predict_replaces_an_empty_file_and_its_own_intervals(command):
    Path("out.csv").touch()
    command("predict MODEL LOG --interval 0.9 --out out.csv")
    command("predict MODEL LOG --out out.csv")
    assert Path("out.csv").read_text().startswith('"y"\n')


def test_export_keeps_a_header_that_the_user_wrote(command):
    Path("plant.h").write_text("int mine;")
    assert "plant.h" in command("export MODEL --to c --out plant.c", status=2).err
    assert Path("plant.h").read_text() == "int mine;" and not Path("plant.c").exists()


def test_models_checkpoints_and_measurements_do_not_replace_each_other(command, plant):
    save_tree({"search": "0", "results": {}}, "state")
    Path("run.csv").write_text("u,y\n1,2\n")
    Path("set").write_bytes(plant.model.read_bytes())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for option in ("--out state", "--checkpoint run.csv", "--checkpoint set"):
        command(f"fit LOG --effort quick --family arx {option}", status=2)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_force_never_replaces_an_input(command):
    assert "overwrite the input" in command("fit LOG --out LOG --force", status=2).err
