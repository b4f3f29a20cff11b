"""python -m gpuprof_nb"""

import sys

from gpuprof_nb._frontends.cli import main

if __name__ == "__main__":
    sys.exit(main())
