"""A secret, however it is written, is in nothing that envbuild prints or writes."""

import importlib
import subprocess
import zipfile
from urllib.parse import quote

import pytest
from uv import find_uv_bin

from envbuild import redact as hiding
from envbuild.matrix.load import load_matrix
from envbuild.model.plan import Request
from envbuild.model.target import Target
from envbuild.network.logins import stored_authorization
from envbuild.network.mirrors import load_mirrors
from envbuild.redact import redact, without_credentials
from envbuild.resolver.select import plans
from envbuild.resolver.target.node import assumed_node
from tests.support.cluster import APPTAINER, needs, program, write
from tests.support.mirror import PYTHON, Mirror
from tests.support.stock import stock, stock_basics

MARK = "Zq7Xv9"  # in every piece of every secret, so that half a leak shows too
NODE = ("--driver", "510.47.03", "--gpu", "v100", "--glibc", "2.28", "--arch", "x86_64")
PASSWORD, TOKEN = f"{MARK}/a{MARK}@b{MARK}", f"tk-{MARK}"
SPELLINGS = {
    f"https://me:{MARK}/{MARK}@example.org/simple": "https://***@example.org/simple",
    f"https://me:12/{MARK}@example.org/simple": "https://***@example.org/simple",
    f"https://me@lab.org:{PASSWORD}@example.org:8443/a": "https://***@example.org:8443/a",
    f"http://me:{MARK}/x?{MARK}#{MARK}@mirror/a": "http://***@mirror/a",
    f"git+https://me:{MARK}@example.org/repo@v1.2": "git+https://***@example.org/repo@v1.2",
    f"https://example.org/api/repo/t/{TOKEN}/a.whl": "https://example.org/api/repo/t/***/a.whl",
    f"(https://example.org/a?auth={MARK}&x={MARK}==).": "(https://example.org/a?auth=***&x=***).",
    f"https://example.org/a?{MARK}#sha256=ab": "https://example.org/a?***#sha256=ab",
    f"with url: /a/t/{TOKEN}/b?v={MARK} (Caused": "with url: /a/t/***/b?v=*** (Caused",
    f"http://a.example.org:81/,http://{MARK}@example.org": "http://a.example.org:81/,http://***@example.org",
    f"--proxy me:{PASSWORD}@gateway": "--proxy ***@gateway",
    f"through me:{MARK}@example.org:3128": "through ***@example.org:3128",
}


@pytest.fixture(autouse=True)
def _nothing_known_yet(monkeypatch):
    monkeypatch.setattr(hiding, "_known", ())


@pytest.mark.parametrize(("text", "shown"), SPELLINGS.items())
def test_each_place_of_a_secret_in_an_address_is_hidden(text, shown):
    assert redact(text) == redact(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "git+https://example.org:8443/lab/repo.git@release.x",
        "git+https://example.org:8443/lab/repo@v1",
        "git+ssh://git@example.org:lab/repo@v1",
        "https://example.org/packages/source/t/tqdm/tqdm-4.66.tar.gz",
        "file:///scratch/t/me/env /home/t/me",
        "spack load cudnn@8.9:9 cuda@11.8; f = lambda x:x@self.weight",
        "Is it at https://example.org/a?",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert redact(text) == text


def test_an_address_for_others_loses_its_secrets_and_keeps_its_hash():
    url = f"https://me:{MARK}@example.org/api/t/{TOKEN}/a.whl?auth={MARK}#sha256=ab"
    assert without_credentials(url) == "https://example.org/api/a.whl#sha256=ab"


def test_the_settings_secrets_are_hidden_by_their_value(tmp_path):
    files = {
        ".pip/pip.conf": "[global]\nindex-url = https://me:Pip%2F111@example.org\nproxy = me:Proxy222@gw",
        ".condarc": "channel_alias: https://example.org/api/t/${SITE_KEY}",
        ".config/uv/uv.toml": '[[index]]\nurl = "https://Token444@example.org/a?auth=Query555"',
        ".netrc": "machine example.org login me password Netrc666\ndefault login me password python",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    load_mirrors({"HOME": str(tmp_path), "SITE_KEY": "Conda333", "UV_INDEX_LAB_PASSWORD": "Named777"})
    secrets = "Pip/111 Pip%2F111 Proxy222 Conda333 Token444 Query555 Netrc666 Named777"
    assert set(redact(secrets).split()) == {"***"}
    assert redact("python for me") == "python for me"


def test_try_hides_a_secret_wherever_the_programs_output_is_cut(capfd):
    hiding.hide_values([f"Z{MARK}Z"])
    relay, line = (
        importlib.import_module("envbuild.cli.commands.try")._Relay(False),
        f"as Z{MARK}Z.\n".encode(),
    )
    for cut in range(len(line)):
        relay.show("stdout", line[:cut])
        relay.show("stdout", line[cut:])
    assert capfd.readouterr().out == "as ***.\n" * len(line)


def write_settings(mirror, way):
    """Tell the tools of the mirror and its secrets in one of their ways. Returns the variables to set."""
    home, plain = mirror.root / "home", f"http://{mirror.host}{mirror.below}"
    login = f"me:{quote(PASSWORD, safe='')}"
    env = dict.fromkeys(("PIP_CONFIG_FILE", "PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"), "")
    env |= {"XDG_DATA_HOME": str(home / "data"), "XDG_CONFIG_HOME": str(home)}
    if way in ("files", "token as user"):
        url = mirror.url if way == "files" else f"http://{TOKEN}@{mirror.host}{mirror.below}"
        (home / "pip").mkdir()
        (home / "pip/pip.conf").write_text(
            f"[global]\nindex-url = {url}/pypi\nfind-links = {url}/links?auth={MARK}\n"
            f"proxy = {login}@{mirror.host}"
        )
        (home / ".condarc").write_text(
            f"channel_alias: {url.replace(TOKEN, '${SITE_KEY}')}\n"
            f"proxy_servers: {{http: 'http://{login}@{mirror.host}'}}"
        )
        env |= {"ENVBUILD_PYPI": "", "ENVBUILD_CONDA_FORGE": "", "SITE_KEY": TOKEN}
    elif way == "netrc":
        (home / ".netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}\n")
        env |= {"ENVBUILD_PYPI": f"{plain}/pypi", "ENVBUILD_CONDA_FORGE": f"{plain}/conda-forge"}
    elif way == "uv's variables":
        env |= {"ENVBUILD_PYPI": "", "UV_DEFAULT_INDEX": f"lab={plain}/pypi"}
        env |= {"UV_INDEX_LAB_USERNAME": "me", "UV_INDEX_LAB_PASSWORD": PASSWORD}
        env |= {"ENVBUILD_CONDA_FORGE": "", "CONDA_CHANNELS": f"{mirror.url}/conda-forge"}
    elif way == "uv's store":
        env["ENVBUILD_PYPI"] = f"{plain}/pypi"
        words = ["auth", "login", "--offline", f"{plain}/pypi", "--username=me", f"--password={PASSWORD}"]
        subprocess.run([find_uv_bin(), *words], env={"XDG_DATA_HOME": env["XDG_DATA_HOME"]}, check=True)
    return env


@pytest.fixture
def site(request, tmp_path, envbuild):
    """A mirror that wants a login and a token. `run` fails if envbuild prints either."""
    way = getattr(request, "param", "envbuild's variables")
    login = f"{TOKEN}:" if way == "token as user" else f"me:{PASSWORD}"
    with Mirror(tmp_path / "mirror", login=login, below=f"/api/repo/t/{TOKEN}") as mirror:
        settings = mirror.env | write_settings(mirror, way)
        node, _ = assumed_node(Target("510.47.03", ("V100",), "2.28", "x86_64"), Target(), load_matrix())
        stock_basics(mirror, (PYTHON,))
        stock(mirror, next(iter(plans(Request(), node, load_matrix()))))
        mirror.project = tmp_path / "project"
        mirror.project.mkdir()

        def run(*words, code=0, env=None):
            done = envbuild(*words, env=settings | (env or {}), cwd=mirror.project)
            assert MARK not in done.stdout + done.stderr
            assert done.returncode == code, done.stdout + done.stderr
            return done.stdout + done.stderr

        mirror.run = run
        run("resolve", *NODE, "--python", PYTHON.rpartition(".")[0], "-v")
        yield mirror


def files_with_a_secret(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    return [path for path in files if MARK.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "site", ["files", "token as user", "netrc", "uv's variables", "uv's store"], indirect=True
)
def test_nothing_that_a_project_holds_has_the_mirrors_secrets(site):
    site.run("fetch", "--bundle", "env.zip")
    site.run("build", "--no-check", "-v")
    site.run("sbatch", "-o", "job.sh", "--", "python", "train.py")
    site.run("snippet")
    for format in ("conda-lock", "explicit", "environment", "requirements", "pylock"):
        said = site.run("export", format, "--partial", "-o", f"export.{format}")
        assert ("without credentials" in said) == (format in ("conda-lock", "explicit", "pylock"))
    assert f"http://{site.host}/api/repo/conda-forge/" in (site.project / "export.explicit").read_text()
    with zipfile.ZipFile(site.project / "env.zip") as bundle:
        bundle.extractall(site.project / "bundle")
    assert (site.project / "env" / "pip.conf").is_file()
    assert files_with_a_secret(site.project) == []

    site.forget_caches()
    for part in ("repodata", "/pypi/"):
        site.fail(part, *[401] * 99)
        assert "Could not read" in site.run("resolve", "--upgrade", "--json", code=3)
        site.heal()
    site.fail(".tar.bz2", *[403] * 99)
    assert "/t/***/" in site.run("fetch", code=3)


def test_an_export_lacks_a_token_that_a_variable_puts_in_the_path(site):
    write(site.root / "home/.condarc", "channel_alias: https://example.org/${LAB_TOKEN}/${LAB}")
    env = {"ENVBUILD_CONDA_FORGE": "", "LAB_TOKEN": TOKEN * 2, "LAB": "our-lab-in-the-north"}
    assert "without credentials" in site.run("export", "explicit", "--partial", "-o", "list.txt", env=env)
    assert files_with_a_secret(site.project) == []
    assert "example.org/our-lab-in-the-north/conda-forge/" in (site.project / "list.txt").read_text()


def test_a_user_who_is_named_in_the_path_too_is_no_token(site):
    env = {"ENVBUILD_CONDA_FORGE": "https://our-lab@example.org/our-lab/conda-forge"}
    printed = site.run("export", "explicit", "--partial", env=env)
    assert "https://example.org/our-lab/conda-forge/" in printed and "***" not in printed


def test_try_hides_a_secret_of_the_settings_that_the_program_prints(site):
    site.run("build", "--no-check")
    words = ("try", "--", "sh", "-c", 'echo "as $UV_INDEX_LAB_PASSWORD."')
    assert "as ***." in site.run(*words, env={"UV_INDEX_LAB_PASSWORD": PASSWORD})


def test_a_login_from_uvs_store_is_hidden_once_it_has_been_read(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    index = "https://example.org/stored"
    subprocess.run([find_uv_bin(), "auth", "login", "--offline", index, f"--token={TOKEN}"], check=True)
    assert redact(stored_authorization(index)).split()[1:] == ["***"]


def test_an_image_has_none_of_the_mirrors_secrets(site, tmp_path):
    needs("apptainer")
    user = "unshare --user --map-user=1000 --map-group=1000"
    program(tmp_path / "tools/apptainer", f'PATH=$PATH:{APPTAINER.parent} exec {user} {APPTAINER} "$@"')
    site.run("build", "--no-check", "--image", "env.sif", env={"PATH": f"{tmp_path}/tools:/usr/bin:/bin"})
    image = site.project / "env.sif"
    start = str(image.read_bytes().index(b"hsqs"))
    unpack = [APPTAINER.with_name("unsquashfs"), "-o", start, "-d", site.project / "root", image]
    subprocess.run(unpack, check=True, capture_output=True)
    assert list((site.project / "root").rglob("pip.conf"))
    assert files_with_a_secret(site.project) == []


def test_a_packages_address_with_a_secret_is_neither_printed_nor_locked(site):
    for address in (f"/a.whl?auth={MARK}", f"/conda/t/{TOKEN}/a.whl"):
        assert "token" in site.run("add", f"a @ http://{site.host}{address}", code=2)

    inner = site.add_wheel("inner", "1")
    with Mirror(site.root / "open") as other:
        outer = other.add_wheel("outer", "1", requires=[f"inner @ {site.url}/files/pypi/{inner.filename}"])
        said = site.run("add", f"outer @ {other.url}/files/pypi/{outer.filename}", code=2)
    assert "must not reach a lock" in said
    assert files_with_a_secret(site.project) == []


def test_doctor_quotes_a_log_without_its_secrets(envbuild):
    line = "ERROR: No matching distribution found for jaxlib==0.4.25+cuda11.cudnn86"
    log = f"{line} https://me:{MARK}/{MARK}@example.org/ as {TOKEN}\n"
    said = envbuild("doctor", "-", stdin=log, env={"CONDA_CHANNEL_ALIAS": f"https://example.org/t/{TOKEN}"})
    assert "https://***@example.org/ as ***" in said.stdout and MARK not in said.stdout
