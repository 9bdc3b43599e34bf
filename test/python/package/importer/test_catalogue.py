from harness.tools import ROOT
from suffuse.importer.catalogue import write_catalogue


def test_the_list_of_ops_is_current():
    advice = "run: python -m suffuse.importer.catalogue > docs/ops.md"
    assert (ROOT / "docs" / "ops.md").read_text() == write_catalogue(), advice
