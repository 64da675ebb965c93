import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from ldangram.numeric.grouping import tally
counts = np.zeros(2, np.int64)
tally(np.array([1, 1, -1, 0]), counts)
print(counts.tolist(), "numba.np.arraymath" in sys.modules)
"""


def test_a_compiled_kernel_loads_without_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    outputs = [subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) for _ in range(2)]
    assert outputs == ["[1, 2] True\n", "[1, 2] False\n"]
