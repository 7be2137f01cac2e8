"""Ways to start a gateway under other conditions than the tests' own."""

import os
import shlex
import ssl
import subprocess
import sys

from ..support import need_program


def python_after(folder, command="true", prefix=""):
    """A program to use in Python's place, which first runs a shell command."""
    script = folder / "python.sh"
    script.write_text(f'#!/bin/sh\n{command} && exec {prefix} {shlex.quote(sys.executable)} "$@"\n')
    script.chmod(0o755)
    return str(script)


def python_bound_by_modes(folder):
    """Root ignores the modes of files, unless it gives up two capabilities."""
    if os.geteuid() != 0:
        return sys.executable
    need_program("setpriv")
    dropped = "-dac_override,-dac_read_search"
    return python_after(folder, prefix=f"setpriv --bounding-set={dropped} --inh-caps={dropped}")


def certificate(folder):
    """Writes cert.pem and key.pem for 127.0.0.1, and gives a client's context that trusts them."""
    need_program("openssl")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -days 2"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "cert.pem")
