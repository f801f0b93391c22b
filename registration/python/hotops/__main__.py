"""`python -m hotops optimize model.pt2 -o fast.pt2`, which docs/export.md describes."""

import sys

from ._command.cli import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
