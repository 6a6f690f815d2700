"""Run the threaded tests and the soak with the GIL off. Arguments go to the soak."""

import os
import subprocess
import sys
import sysconfig
from importlib import import_module

from tests.reliability.sanitizers import ROOT, THREADED


def main():
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("This needs a free-threaded Python, such as python3.14t.")
    for source in ROOT.glob("forest/**/*.pyx"):
        import_module(".".join(source.relative_to(ROOT).with_suffix("").parts))
        assert not sys._is_gil_enabled(), f"{source} turned the GIL on."

    # Another library could still turn it on, and the tests would then prove nothing.
    variables = os.environ | {"PYTHON_GIL": "0"}
    # Python itself can hang in a child, on any dict that another thread was using.
    soak = ["tests.reliability.soak", "--no-fork", *sys.argv[1:]]
    for job in (["pytest", *THREADED], soak):
        if status := subprocess.call([sys.executable, "-m", *job], env=variables):
            sys.exit(status)


if __name__ == "__main__":
    main()
