import os
import sys

from heldout.cli.action.step import main

sys.exit(main(os.environ))
