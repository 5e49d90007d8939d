"""Finding the secrets that the site's settings hold, so that messages can hide them by their value."""

import contextlib
import os
import re
from pathlib import Path

from envbuild.network.settings import Environ, expanded, home_folder, settings_files
from envbuild.redact import hide_values, holds_secret, secrets_in

_SETTING = re.compile(r"(?:ENVBUILD|PIP|UV|CONDA|MAMBA|ANACONDA|BINSTAR)_.*|(?i:.*_proxy)")
_NETRC_PASSWORD = re.compile(r'\bpassword\s+(?:"([^"]*)"|(\S+))')
_VARIABLE = re.compile(r"\$\{?(\w+)")
_LARGEST_FILE = 1 << 20


def hide_secrets(environ: Environ = os.environ) -> None:
    """Have `redact` hide every password and token of the settings, those that lost to another included.

    The files are searched as plain text: a damaged one must not stop `doctor`, and still holds secrets.
    """
    variables = {name: value for name, value in environ.items() if _SETTING.fullmatch(name)}
    texts = [f"{name}={value}" for name, value in variables.items()]
    texts += map(_text, settings_files(environ))
    secrets = [secret for text in texts for secret in secrets_in(expanded(text, environ))]
    # A variable that a setting brings in may stand anywhere in an address, so its name has to tell.
    brought = {name for text in texts for name in _VARIABLE.findall(text) if name in environ}
    secrets += [environ[name] for name in brought if _is_secret(name, environ[name])]
    secrets += [value for name, value in variables.items() if name.endswith(("_PASSWORD", "_TOKEN"))]
    home = home_folder(environ)
    netrc = _text(Path(environ.get("NETRC") or home / ".netrc"))
    secrets += map("".join, _NETRC_PASSWORD.findall(netrc))
    hide_values(secret for secret in secrets if secret not in home.parts)  # `NAME@host` may be just the user


def _is_secret(name: str, value: str) -> bool:
    """A whole address is not: only its secret parts are hidden."""
    return "://" not in value and holds_secret(f"{name}={value}")


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_LARGEST_FILE)
    return ""
