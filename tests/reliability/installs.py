"""Install the last commit as users do, and use it in new environments elsewhere.

The three ways are an sdist, a wheel that is built from the sdist, and a Git address.
"""

import os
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


def run(*command, cwd):
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=variables, check=True)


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


def try_install(requirement):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "venv", with_pip=True)
        python, command = (folder / "venv/bin" / each for each in ("python", "forest"))
        run(python, "-m", "pip", "install", "-q", "--no-compile", requirement, cwd=name)
        run(python, "-c", MAIN_JOB, cwd=name)
        run(command, "predict", "iris.forest", "iris.csv", "-o", "out.csv", cwd=name)
        lines = (folder / "out.csv").read_text().splitlines()
        assert [line.split(",")[0] for line in lines[1:]] == ["0", "1", "2"], lines
    print(f"Works: pip install {requirement}", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        source, made = Path(name, "source"), Path(name, "dist")
        run("git", "clone", "--quiet", ROOT, source, cwd=name)
        # This builds the wheel from the sdist.
        run(sys.executable, "-m", "build", "--quiet", "-o", made, source, cwd=name)
        (sdist,), (wheel,) = made.glob("*.tar.gz"), made.glob("*.whl")
        check_contents(source, sdist, wheel)
        for requirement in (wheel, sdist, f"git+{source.as_uri()}"):
            try_install(requirement)


if __name__ == "__main__":
    main()
