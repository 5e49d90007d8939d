"""The mirror settings of pip, uv and conda, and the addresses used when there are none."""

import pytest

from envbuild.errors import InputError, UnfinishedError
from envbuild.network.defaults import default_channel_url, default_pypi_url, default_pytorch_url
from envbuild.network.http import unreachable
from envbuild.network.mirrors import Mirrors, load_mirrors, uv_environment


def settings(home, pip="", conda="", **variables):
    (home / "pip.conf").write_text(pip)
    (home / ".condarc").write_text(conda)
    return load_mirrors({"HOME": str(home), "PIP_CONFIG_FILE": str(home / "pip.conf"), **variables})


@pytest.mark.parametrize(
    "condarc",
    [
        "channel_alias: https://example.org/conda/",
        "custom_channels: {conda-forge: 'https://example.org/conda'}",
        "mirrored_channels: {conda-forge: ['https://example.org/conda/conda-forge']}",
        "channels: [defaults, 'https://example.org/${FOLDER}/conda-forge/']",
    ],
)
def test_each_way_to_name_a_conda_mirror_is_read(tmp_path, condarc):
    assert (
        settings(tmp_path, conda=condarc, FOLDER="conda").channel_url()
        == "https://example.org/conda/conda-forge"
    )


SITE = "https://example.org/conda-forge"


def from_files(home, files, **variables):
    """`root` is a conda installation, which only PATH tells of."""
    for name, text in {"root/condabin/conda": "", **files}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "root/condabin/conda").chmod(0o755)
    return load_mirrors({"HOME": str(home), "PATH": f"{home}/root/condabin", **variables})


@pytest.mark.parametrize("active", ["", "root"])  # an active base environment's file outranks the user's
@pytest.mark.parametrize(
    ("condarc", "variables"),
    [
        ("channel_alias: https://example.org", {}),
        ("custom_channels: {conda-forge: 'https://example.org'}", {}),
        (f"channels: ['{SITE}']", {}),
        ("", {"CONDA_CHANNEL_ALIAS": "https://example.org"}),
    ],
)
def test_miniforges_stock_file_hides_no_mirror(tmp_path, active, condarc, variables):
    public = default_channel_url("conda-forge")
    stock = f"channels: [conda-forge]\nmirrored_channels: {{conda-forge: ['{public}']}}"
    places = {"CONDA_ROOT": f"{tmp_path}/root", "CONDA_PREFIX": active and f"{tmp_path}/{active}"}
    found = from_files(tmp_path, {"root/.condarc": stock, ".condarc": condarc}, **variables, **places)
    assert found.conda_forge == SITE


@pytest.mark.parametrize(
    ("site", "user"),
    [
        (f"channels: ['{SITE}']", "channels: [bioconda]"),
        (
            "mirrored_channels: {conda-forge: ['https://example.org/old']}",
            "channel_alias: https://example.org",
        ),
        ("custom_channels: {conda-forge: 'https://example.org'}", "channel_alias: https://example.org/rest"),
        ("channel_alias: https://example.org", "channel_alias:\nchannels:\nproxy_servers:"),
    ],
)
def test_the_users_file_and_the_sites_add_up(tmp_path, site, user):
    found = from_files(tmp_path, {"root/.condarc": site, ".condarc": user}, CONDA_ROOT=f"{tmp_path}/root")
    assert found.conda_forge == SITE


@pytest.mark.parametrize(
    ("files", "variables", "ending"),
    [
        ({".condarc": f"default_channels: ['https://example.org/main', '{SITE}']"}, {}, ""),
        ({".condarc": f"channels: ['{SITE}-extras', '{SITE}-remote']"}, {}, "-remote"),
        ({".condarc": "channel_alias: https://example.org\nchannels: [conda-forge-proxy]"}, {}, "-proxy"),
        ({}, {"CONDA_CHANNELS": f"bioconda,{SITE}"}, ""),
        ({}, {"CONDA_DEFAULT_CHANNELS": SITE}, ""),
        ({".condarc": "channel_alias: https://example.org/old"}, {"CONDA_CHANNELS": SITE}, ""),
        ({}, {"MAMBA_CHANNEL_ALIAS": "https://example.org", "CONDA_CHANNEL_ALIAS": f"{SITE}/x"}, ""),
        ({"root/.condarc": f"channels: ['{SITE}']"}, {}, ""),
        ({"root/.mambarc": f"channels: ['{SITE}']"}, {}, ""),
        ({".config/mamba/.mambarc": f"channels: ['{SITE}']"}, {}, ""),
    ],
)
def test_the_usual_names_and_places_of_a_conda_mirror_are_found(tmp_path, files, variables, ending):
    assert from_files(tmp_path, files, **variables).conda_forge == SITE + ending


def test_micromambas_root_is_found_from_its_variable(tmp_path):
    files = {"micro/.mambarc": f"channels: ['{SITE}']"}
    assert from_files(tmp_path, files, MAMBA_ROOT_PREFIX=f"{tmp_path}/micro").conda_forge == SITE


def test_no_index_in_uvs_file_rules_out_the_index_too(tmp_path):
    with pytest.raises(UnfinishedError, match="needs a package index"):
        from_files(tmp_path, {".config/uv/uv.toml": "no-index = true"}).index_url("pypi")


def test_a_channel_or_index_that_is_passed_over_is_named_when_the_public_server_fails(tmp_path):
    public = default_channel_url("bioconda")
    files = {".condarc": f"channels: ['https://example.org/cf', '{public}', 'https://example.org/pkgs/main']"}
    mirrors = from_files(tmp_path, files, UV_INDEX="https://example.org/simple")
    hint = unreachable(mirrors, "a server", "no route").hint
    assert "list https://example.org/cf, but" in hint and "ENVBUILD_CONDA_FORGE" in hint
    assert "https://example.org/simple" in hint and "ENVBUILD_PYPI" in hint
    assert not from_files(tmp_path, files, CONDA_CHANNELS=SITE).passed_over_channels()


def test_uvs_other_indexes_are_extra_ones(tmp_path):
    toml = (
        '[[index]]\nurl = "https://example.org/c"\n[[index]]\nurl = "https://example.org/d"\nformat = "flat"'
    )
    found = from_files(
        tmp_path,
        {".config/uv/uv.toml": toml},
        UV_DEFAULT_INDEX="site=https://example.org/simple",
        UV_INDEX="lab=https://example.org/a",
        UV_EXTRA_INDEX_URL="https://example.org/b",
    )
    assert found.pypi == "https://example.org/simple"
    assert [url[-1] for url in (*found.extra_indexes, *found.find_links)] == ["a", "b", "c", "d"]


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
def test_the_active_environments_pip_conf_is_read(tmp_path, variable):
    files = {
        ".config/pip/pip.conf": "[global]\nindex-url = https://example.org/user",
        "active/pip.conf": "[global]\nindex-url = https://example.org/active",
    }
    assert from_files(tmp_path, files, **{variable: f"{tmp_path}/active"}).pypi.endswith("/active")


def test_variables_win_over_files(tmp_path):
    pip = "\ufeff[global]\r\nindex_url = 'https://example.org/a%20b/'  # ours\r\n"
    assert settings(tmp_path, pip).index_url("pypi") == "https://example.org/a%20b"
    assert settings(tmp_path, pip, PIP_INDEX_URL="https://example.org/c").pypi == "https://example.org/c"


@pytest.mark.parametrize(
    "files",
    [
        {"pip": "index-url = https://lab:s3cret@example.org"},
        {"conda": "channel_alias: [https://lab:s3cret@example.org"},
        {"conda": "channels: https://lab:s3cret@example.org"},
        {"pip": "[global]\nindex-url = https://lab:s3cret/x@example.org"},
    ],
)
def test_a_damaged_setting_is_refused_without_quoting_it(tmp_path, files):
    with pytest.raises(InputError) as caught:
        settings(tmp_path, **files)
    assert "s3cret" not in caught.value.message + caught.value.hint


def test_the_back_ends_tell_their_default_addresses():
    addresses = (
        default_pypi_url(),
        default_pytorch_url(),
        default_channel_url("conda-forge"),
    )
    assert [url.rstrip("/").rpartition("/")[2] for url in addresses] == ["simple", "whl", "conda-forge"]


def test_no_inherited_variable_steers_uv(monkeypatch):
    names = {
        "UV_NO_VERIFY_HASHES",
        "UV_OVERRIDE",
        "UV_EXCLUDE_NEWER",
        "UV_EXTRA_INDEX_URL",
        "UV_TORCH_BACKEND",
    }
    for name in names:
        monkeypatch.setenv(name, "1")
    assert names.isdisjoint(uv_environment(Mirrors()))
