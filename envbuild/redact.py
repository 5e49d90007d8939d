"""Make text safe to print or store.

A secret is known in two ways: by its place in an address, and by its value, once the site's settings have
been read. The second catches what another program prints in a form of its own.
"""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

# An address after its scheme, or the path alone as urllib3 reports it. A list may part them by commas only.
_ADDRESS = re.compile(r"(?:(?<=://)|(?<=url: )(?=/))(?:(?!://)\S)+")
_HOST = r"(?:[\w.-]{1,253}\.[a-zA-Z]{2,24}|\d{1,3}(?:\.\d{1,3}){3}|localhost|[\w-]{1,63}(?=:\d))(?![\w-])"
# What stands before the host. A password may hold `/` and `@`, but so may a path: `host:8443/repo@v1`.
_LOGIN = re.compile(
    rf"[^/:\[]*:(?!\d{{1,5}}/).{{0,4000}}(?<!\.git)@(?={_HOST})"
    rf"|[^/:\[]*:.{{0,4000}}(?<!\.git)@(?={_HOST}[/:])"
    r"|[^/]+@"
    r"|[^/:\[]*:(?!\d{1,5}/)[^@]*@"
)
# A proxy may be written with no scheme. It is told from other text by its port, or by the word before it.
_PROXY_LOGIN = re.compile(
    r"(?i)(proxy['\"]?(?: ?[=:] ?| )['\"]?)[\w.%@\\-]{1,100}:(?!//)\S{1,300}@"
    r"|(?<![^\s='\"(])[\w.%@\\-]{1,100}:(?!//)\S{1,300}@(?=[\w.-]{1,253}:\d{2,5}\b)"
)
# conda takes `/t/TOKEN` at any depth. `/t/tqdm/tqdm-4.tar.gz` is only a folder of names that start with t.
_CONDA_TOKEN = re.compile(r"/t/(?!(t[^\W_]*)(?:[-_.][^/]*)?/\1[-_.])(?P<secret>[^/?#'\"`]+)")
_QUERY = re.compile(r"\?[^#'\"`]+")
_QUERY_VALUE = re.compile(r"([?&](?:[\w.%\[\]-]{1,100}=(?![=&]|$))?)(?P<secret>[^&]*[^&.,:;)])")
# A variable with such a name, unless its value only points to the secret: a path, or another variable.
_SECRET_SETTING = re.compile(
    r"(?i)(?:token(?!izer)|secret|passw|pass(?![a-z])|_pwd?(?![a-z])|key(?![a-z])|credential)\w{0,40}"
    r"=(?![\"']?(?:[$/~]|[\"']?$))"
)
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Hiding such a value everywhere would garble ordinary words and versions, and so give it away.
_TOO_PLAIN = re.compile(r".{0,5}|[a-z]{0,11}|[\d.]{0,7}")
_SHORTEST_TOKEN = 24  # a user's name this long is a token, even with a password after it
_SHORTEST_IN_PATH = 16  # a shorter folder only happens to equal a user's name or a query's value

_known: tuple[str, ...] = ()  # longest first, since one may hold another


def redact(text: str) -> str:
    """Hide the credentials that an address can carry, and every value given to `hide_values`."""
    if "://" in text or "url: /" in text:  # `try` passes all of a program's output through here
        text = _ADDRESS.sub(_hidden_address, text)
    if "@" in text:
        text = _PROXY_LOGIN.sub(r"\1***@", text)
    for secret in _known:
        text = text.replace(secret, "***")
    return text


def hide_values(secrets: Iterable[str]) -> None:
    """Make `redact` hide these from now on, wherever they stand, percent-encoded or not."""
    global _known
    forms = {form for secret in secrets for form in (secret, unquote(secret), quote(secret, safe=""))}
    telling = (form for form in forms if not _TOO_PLAIN.fullmatch(unquote(form)))
    _known = tuple(sorted({*_known, *telling}, key=len, reverse=True))


def unfinished_secret(piece: bytes) -> int:
    """Where a hidden value may have begun that the next piece of a stream ends; else the piece's length."""
    start = len(piece)
    for secret in (text.encode(errors="surrogateescape") for text in _known):
        whole = piece.rfind(secret)
        first = max(len(piece) - len(secret) + 1, whole + len(secret) if whole >= 0 else 0)
        start = next((at for at in range(first, start) if secret.startswith(piece[at:])), start)
    return start


def secrets_in(text: str) -> list[str]:
    """The passwords, tokens and query values of the addresses in a text."""
    logins = [found[0][len(found[1] or "") :] for found in _PROXY_LOGIN.finditer(text)]
    secrets = []
    for address in _ADDRESS.finditer(text):
        login, rest = _split_login(address)
        is_name = len(login) <= _SHORTEST_TOKEN and login[:-1] in rest.split("/")[1:]  # `lab@host/lab/`
        if not is_name:
            logins.append(login)
        secrets += [found["secret"] for found in _CONDA_TOKEN.finditer(rest)]
        for query in _QUERY.findall(rest):
            secrets += [found["secret"] for found in _QUERY_VALUE.finditer(query)]
    for login in filter(None, logins):
        user, _, password = login.removesuffix("@").partition(":")
        secrets.append(password)
        if not password or len(user) >= _SHORTEST_TOKEN:
            secrets.append(user)
    return secrets


def without_credentials(url: str) -> str:
    """An address with no login, conda token or query, for a file that others will read.

    Some servers take a token as a bare folder of the path, where only its value tells it.
    """
    address = _ADDRESS.search(url)
    if not address or url.startswith("file:"):
        return url
    rest = _split_login(address)[1] + url[address.end() :]
    host, *path = _CONDA_TOKEN.sub("", re.sub(r"\?[^#]*", "", rest)).split("/")
    kept = (part for part in path if len(part) < _SHORTEST_IN_PATH or part not in _known)
    return url[: address.start()] + "/".join([host, *kept])


def holds_secret(text: str) -> bool:
    """Whether a line of shell has a credential, in an address or as a variable's value."""
    return redact(text) != text or bool(_SECRET_SETTING.search(text))


def printable(text: str) -> str:
    """Drop terminal escapes and control characters, keeping tabs and newlines."""
    return _CONTROL.sub("", _ESCAPE.sub("", text))


def _split_login(address: re.Match[str]) -> tuple[str, str]:
    """The login with its `@`, and the rest. An ssh address's bare user (`git@`) is needed, and no secret."""
    text = address[0]
    login = _LOGIN.match(text) if "@" in text else None
    is_ssh = address.string.endswith("ssh://", 0, address.start())
    if not login or (is_ssh and ":" not in text.partition("@")[0]):
        return "", text
    return login[0], text[login.end() :]


def _hidden_address(address: re.Match[str]) -> str:
    if address.string.endswith("file://", 0, address.start()):
        return address[0]
    login, rest = _split_login(address)
    rest = _QUERY.sub(lambda query: _QUERY_VALUE.sub(r"\1***", query[0]), rest)
    return ("***@" if login else "") + _CONDA_TOKEN.sub("/t/***", rest)
