import pytest
from command_line import BUILD, execute
from fuzz import HERE, write_first_inputs


@pytest.mark.parametrize("name", sorted(path.name.removesuffix("_seeds.py") for path in HERE.glob("*_seeds.py")))
def test_a_fuzzer_survives_its_seeds_and_its_finds(tmp_path, name):
    write_first_inputs(name, tmp_path)
    replayed = execute(BUILD / f"test-bin/{name}_fuzzer", tmp_path).stderr.splitlines()
    assert len(replayed) == len(list(tmp_path.iterdir())) > 20
