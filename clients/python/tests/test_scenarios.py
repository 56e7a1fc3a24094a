import re
from pathlib import Path

from support import SHARED


def test_every_shared_scenario_has_a_test():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested = set(re.findall(r"^def test_(\w+)\(", sources, re.MULTILINE))
    assert SHARED["scenarios"].keys() - tested == set()
