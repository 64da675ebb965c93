#!/usr/bin/env python3
"""`ldangram-export counts`, from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from ldangram.cli.edit import counts
    from ldangram.cli.main import run

    run(counts)
