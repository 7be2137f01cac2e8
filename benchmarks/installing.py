"""Installs the committed project with pip, outside the checkout, and times its first demo with no Java on the PATH.

Takes the interpreters to try, such as python3.14. The default is the one that runs this.
"""

import os
import subprocess
import sys
import time

from tests.support import ROOT

from .measuring import heading, line, scratch


def first_demo(interpreter, source):
    with scratch() as folder:
        programs = folder / "venv" / "bin"
        subprocess.run([interpreter, "-m", "venv", folder / "venv"], check=True)
        subprocess.run([programs / "pip", "install", "--quiet", "--disable-pip-version-check", source], check=True)
        bare = {"PATH": str(programs), "HOME": str(folder), "TMPDIR": str(folder), "LANG": os.environ.get("LANG", "C")}
        started = time.monotonic()
        done = subprocess.run([programs / "shadowserve", "demo"], cwd=folder, env=bare, capture_output=True, text=True)
        assert done.returncode == 0 and "labels joined" in done.stdout, done.stdout + done.stderr
        return time.monotonic() - started


if __name__ == "__main__":
    with scratch() as wheels:
        subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", wheels, ROOT], check=True)
        sources = {"Wheel": next(wheels.glob("*.whl")), "git URL": f"git+{ROOT.as_uri()}"}
        heading("Interpreter", "From", "First demo, seconds")
        for interpreter in sys.argv[1:] or [sys.executable]:
            for name, source in sources.items():
                line(interpreter, name, f"{first_demo(interpreter, source):.0f}")
