"""functions.tsv holds signatures transcribed from Huawei's 8.1 and 9.x headers, with the library of each."""

import re
from pathlib import Path

import pytest
from cann_client import FUNCTIONS, libraries, parameter_types

HEADERS = Path(__file__).parents[4] / "backends/ascend/cann"


def declarations():
    text = "".join(path.read_text() for path in sorted(HEADERS.glob("*.h")))
    text = re.sub(r"\s+", " ", re.sub(r"//.*|#.*", "", text))
    launch = re.search(r"using aclnnLaunch = (\w+)\((.*?)\);", text)
    text = re.sub(r"aclnnLaunch (\w+);", rf"{launch[1]} \1({launch[2]});", text.replace(launch[0], ""))
    found = re.findall(r"((?:const )?\w+\*?) (acl\w+)\((.*?)\);", text)
    return {name: (result.replace(" ", ""), parameter_types(parameters)) for result, name, parameters in found}


def test_every_declaration_has_huaweis_signature():
    expected = {
        name: (row["return_type"].replace(" ", ""), parameter_types(row["parameters"]))
        for name, row in FUNCTIONS.items()
    }
    assert declarations() == expected


def homes(root, name):
    return {file for file, library in libraries(root).items() if hasattr(library, name)}


@pytest.mark.parametrize("root", ["910B4-cann8.1", "310P3-cann8.1", "910B4-no-compiler"])
def test_cann_8_has_each_function_in_its_old_library_and_lacks_the_new_ones(root):
    for name, row in FUNCTIONS.items():
        expected = {row["library"].split()[0]} if row["in_8.1_headers"] == "yes" else set()
        if root.endswith("no-compiler"):
            expected -= {"libacl_op_compiler.so"}
        assert homes(root, name) == expected, name


@pytest.mark.parametrize("root", ["910B4", "950", "310P3", "310B4"])
def test_cann_9_has_each_function_in_its_split_library(root):
    for name, row in FUNCTIONS.items():
        assert homes(root, name) == set(re.findall(r"lib\w+\.so", row["library"])) - {"libopapi.so"}, name
