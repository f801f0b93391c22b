"""`python -m hotops optimize model.pt2 -o fast.pt2`, which docs/export.md describes."""

import sys

from ._command.cli import main
from ._command.console import restart_if_streams_are_closed

if __name__ == "__main__":
    restart_if_streams_are_closed()
    sys.exit(main(sys.argv[1:]))
