"""Install the last commit as users do, and use it in new environments elsewhere.

The ways are an sdist, a Git address, and a manylinux wheel that is built from the
sdist. The wheel is installed where there is no compiler: once with its dependencies,
and once with NumPy alone.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAIN_JOB = """
import sys
import numpy as np
from sklearn.datasets import load_iris
import forest

assert forest.__file__.startswith(sys.prefix), forest.__file__
X, y = load_iris(return_X_y=True)
fitted = forest.RandomForestClassifier(random_state=0).fit(X, y)
fitted.forest_.save("iris.forest")
model = forest.load("iris.forest")
assert (model.predict(X) == y).all()
assert np.allclose(model.shap_values(X).sum(axis=2), model.predict_proba(X))
assert forest.ops.sparsemax([[2.0, 0.0]]).tolist() == [[1, 0]]
np.savetxt("iris.csv", X[::50], delimiter=",", header="a,b,c,d", comments="")
"""
SLIM_JOB = """
import sys
from importlib.metadata import distributions
import numpy as np
import forest

installed = {each.name for each in distributions()} - {"pip", "setuptools"}
assert installed == {"numpy", "forest-inference"}, installed
forest.load("iris.forest", verify=True).save("again.forest")
model = forest.load("again.forest")
X = np.loadtxt("iris.csv", delimiter=",", skiprows=1)
assert model.predict(X).tolist() == [0, 1, 2]
assert np.allclose(model.shap_values(X).sum(axis=2), model.predict_proba(X))
assert model.explain(X).to_dict()
"""
PIP_INSTALL = ["-m", "pip", "install", "--quiet", "--no-compile"]


def run(*command, cwd, **changes):
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=variables | changes, check=True)


def check_contents(source, sdist, wheel):
    def files(*patterns):
        found = (path for pattern in patterns for path in source.glob(pattern))
        return {path.relative_to(source).as_posix() for path in found}

    in_both = files(*(f"forest/**/*.{end}" for end in ("py", "pyi", "typed", "cu")))
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    wanted = in_both | files("forest/**/*.h", "forest/**/*.p[xy][dix]", "data/*")
    assert not (lacking := (wanted | {"LICENSE"}) - names), lacking
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert not (lacking := in_both - names), lacking
    assert any(name.endswith("licenses/LICENSE") for name in names)
    assert all(name.startswith("forest") for name in names)


def new_environment(folder):
    """Return the programs of a new environment, in place of any earlier one."""
    venv.create(folder / "venv", with_pip=True, clear=True)
    return folder / "venv" / "bin"


def try_install(folder, *arguments, has_compiler=True):
    programs = new_environment(folder)
    python = programs / "python"
    variables = {} if has_compiler else {"PATH": str(programs)}
    assert bool(shutil.which("cc", path=variables.get("PATH"))) == has_compiler
    run(python, *PIP_INSTALL, *arguments, cwd=folder, **variables)
    run(python, "-c", MAIN_JOB, cwd=folder, **variables)
    command = ["predict", "iris.forest", "iris.csv", "-o", "out.csv"]
    run(programs / "forest", *command, cwd=folder, **variables)
    lines = (folder / "out.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["0", "1", "2"], lines
    report(folder, *arguments)


def try_slim_install(folder, wheel):
    """Use the model that an earlier install has left in the folder."""
    python = new_environment(folder) / "python"
    run(python, *PIP_INSTALL, "numpy", cwd=folder)
    run(python, *PIP_INSTALL, "--no-deps", wheel, cwd=folder)
    run(python, "-c", SLIM_JOB, cwd=folder)
    report(folder, "--no-deps", wheel)


def report(folder, *arguments):
    files = (path for path in folder.glob("venv/lib/**/*") if path.is_file())
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    print(f"Works, in {megabytes:.0f} MB with pip: pip install", *arguments, flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, made, repaired = folder / "source", folder / "dist", folder / "repaired"
        run("git", "clone", "--quiet", ROOT, source, cwd=name)
        # This builds the wheel from the sdist.
        run(sys.executable, "-m", "build", "--quiet", "-o", made, source, cwd=name)
        (sdist,), (wheel,) = made.glob("*.tar.gz"), made.glob("*.whl")
        check_contents(source, sdist, wheel)
        run("auditwheel", "repair", "--wheel-dir", repaired, wheel, cwd=name)
        (wheel,) = repaired.glob("*manylinux*.whl")

        try_install(folder, "--only-binary", ":all:", wheel, has_compiler=False)
        try_slim_install(folder, wheel)
        try_install(folder, sdist)
        try_install(folder, f"git+{source.as_uri()}")


if __name__ == "__main__":
    main()
