import gc

import pytest

from gramshard.runtime.tuning import paused_gc


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_the_program_had_it(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(KeyError), paused_gc():
            assert not gc.isenabled()
            raise KeyError
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
