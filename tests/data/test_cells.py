import numpy as np
import pytest

from tsablate.data.readers.parsing.cells import build_grid_from_unquoted_text


@pytest.mark.parametrize("separator", ",;|\t")
def test_unquoted_text_is_split_as_python_splits_it(separator):
    random = np.random.default_rng(0)
    for _ in range(100):
        text = "".join(random.choice([*"1é한 ,;|\t\n", "\row\n"], random.integers(40)))
        rows = [line.split(separator) for line in text.removesuffix("\n").split("\n")]
        grid = build_grid_from_unquoted_text("a.csv", text.encode(), separator)
        assert grid.row_widths.tolist() == [len(row) for row in rows]
        for index in range(grid.row_widths.max()):
            assert grid.get_column(index).to_pylist() == [
                row[index] if index < len(row) else None for row in rows
            ]
