import pkgutil
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "layer.md"


def test_the_names_that_the_page_on_the_layer_gives_exist():
    names = re.findall(r"`(inr(?:\.\w+){2,})", PAGE.read_text(encoding="utf-8"))
    assert names and all(pkgutil.resolve_name(name) for name in names)
