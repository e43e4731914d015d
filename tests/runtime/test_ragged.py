import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from gramshard.runtime.ragged import Ragged
from gramshard.text.kernels.gather import gather_padded

LISTS = st.lists(st.lists(st.integers(1, 9), max_size=6), min_size=1, max_size=8)


@given(LISTS, st.data())
def test_operations_match_those_on_lists(lists, data):
    ragged = Ragged.from_arrow(pa.array([[7], *lists], pa.list_(pa.int32()))[1:])
    rows = np.array(data.draw(st.lists(st.integers(0, len(lists) - 1))), np.int64)
    chosen = [lists[row] for row in rows]
    width = max([1, *map(len, chosen)])
    matrix, lengths = gather_padded(ragged, rows)

    assert ragged.take(rows).to_arrow().to_pylist() == chosen
    assert matrix.tolist() == [row + [0] * (width - len(row)) for row in chosen]
    assert lengths.tolist() == list(map(len, chosen))
    assert ragged.slice(1, 3).to_arrow().to_pylist() == lists[1:3]
    odd = ragged.keep_values(ragged.values % 2 == 1).to_arrow().to_pylist()
    assert odd == [[value for value in row if value % 2] for row in lists]
