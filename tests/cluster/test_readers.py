"""What nvidia-smi, sinfo, `module` and Spack print, in the shapes that users meet."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.cluster.modules import module_library, read_modules
from envbuild.cluster.slurm.sinfo import read_sinfo
from envbuild.cluster.spack import read_spack
from envbuild.errors import InputError
from envbuild.matrix.load import load_matrix
from envbuild.model.target import SeenGpu, SmiReport
from envbuild.resolver.target.nvidia_smi import read_nvidia_smi

SAMPLES = Path(__file__).resolve().parent.parent / "fixtures" / "site"
TABLE = (SAMPLES / "nvidia-smi.txt").read_text()
V100 = SeenGpu("Tesla V100-SXM2...", None, 16152, 9000, "exclusive")


@pytest.mark.parametrize(
    ("line", "driver", "cuda"),
    [
        ("| NVIDIA-SMI 530.46   Driver Version: 531.61   CUDA Version: 12.1 |", "531.61", "12.1"),
        ("| NVIDIA-SMI 440.59   Driver Version: 550.100  CUDA Version: N/A  |", "550.100", None),
        ("| NVIDIA-SMI 384.145  Driver Version: 384.145                     |", "384.145", None),
        ("| NVIDIA-SMI 610.43.02  KMD Version: 610.43.02  CUDA UMD Version: 13.3 |", "610.43.02", "13.3"),
        ("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.216.03  Thu Apr  3", "535.216.03", None),
        ("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release", "580.95.05", None),
    ],
)
def test_the_driver_is_never_the_tools_own_version(line, driver, cuda):
    assert read_nvidia_smi(line) == SmiReport(driver, cuda)


@pytest.mark.parametrize(
    "mangle",
    [
        str,
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: "".join(f"0: {line}\n" for line in text.splitlines()),
        lambda text: "\n".join(" ".join(line.split()) for line in text.splitlines()),
    ],
)
def test_a_table_survives_pasting(mangle):
    assert read_nvidia_smi(mangle(TABLE)) == SmiReport("510.47.03", "11.6", (V100,))


def test_a_wide_table_with_mig():
    report = read_nvidia_smi("""
|   0  NVIDIA A100-SXM4-40GB          Off |   00000000:00:04.0 Off |                   On |
| N/A   34C    P0             59W /  400W |      87MiB /  40960MiB |     N/A      Default |
|                                         |                        |              Enabled |
+-----------------------------------------+------------------------+----------------------+
|   1  NVIDIA RTX A5000               On  | 00000000:03:00.0 Off |                  Off |
| 30%   39C    P2              39W / 230W |    220MiB / 24564MiB |      1%      Default |
+------------------+----------------------------------+-----------+-----------------------+
|  0    1   0   0  |              37MiB / 19968MiB    | 42      0 |  3   0    2    0    0 |""")
    assert [(gpu.name, gpu.mig) for gpu in report.gpus] == [
        ("NVIDIA A100-SXM4-40GB", True),
        ("NVIDIA RTX A5000", False),
    ]


def test_a_listing_completes_a_name_that_the_table_cut():
    (gpu,) = read_nvidia_smi(TABLE + "GPU 0: Tesla V100-SXM2-16GB (UUID: GPU-1)\n").gpus
    assert (gpu.name, gpu.uuid, gpu.compute_mode) == ("Tesla V100-SXM2-16GB", "GPU-1", "exclusive")


@pytest.mark.parametrize(
    "text",
    [
        "driver_version, name, compute_mode, memory.total [MiB]\n550.67, H100, Exclusive_Process, 81559 MiB",
        "Driver Version   : 550.67\nGPU 00000000:04:00.0\n  Product Name  : H100\n"
        "  FB Memory Usage\n    Total : 81559 MiB\n  Compute Mode : Exclusive_Process\n",
    ],
)
def test_queries(text):
    gpu = SeenGpu("H100", memory_mib=81559, compute_mode="exclusive")
    assert read_nvidia_smi(text) == SmiReport("550.67", None, (gpu,))


def test_failures_and_other_text():
    mismatch = "Failed to initialize NVML: Driver/library version mismatch"
    assert read_nvidia_smi(mismatch).failure == mismatch
    assert read_nvidia_smi("No devices were found") == SmiReport()
    assert read_nvidia_smi("name, size\njax, 3\nCUDA Version: 12.1\nGCC version:  gcc 111.4.0") is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CUDA/12.1.1", "cuda 12.1.1"),
        ("cuda/12.8.1-jesavxf", "cuda 12.8.1"),
        ("cuda/12.4.0-gcc-13.2.0-shyinv2", "cuda 12.4.0"),
        ("cuda/12.5.1_555.42.06", "cuda 12.5.1"),
        ("cudatoolkit/23.3_11.8", "cuda 11.8"),
        ("cudatoolkit/12.2", "cuda 12.2"),
        ("cuda11.8/toolkit/11.8.0", "cuda 11.8.0"),
        ("devel/cuda/12.4", "cuda 12.4"),
        ("cuda-11.8", "cuda 11.8"),
        ("cuda/12.2.2/gnu-10.2.0", "cuda 12.2.2"),
        ("cuda/12.2/gcc/12.3", "cuda 12.2"),
        ("cuda/11.2/11.2.2", "cuda 11.2.2"),
        ("libs/CUDA/11.3.0/binary", "cuda 11.3.0"),
        ("cudatoolkit-standalone/12.9.1", "cuda 12.9.1"),
        ("cuda-PrgEnv-nvidia/12.2.91", "cuda 12.2.91"),
        ("cuda-gcc-12.3/12.4", "cuda 12.4"),
        ("cudnn/10.1-v7.5.1.10", "cudnn 7.5.1.10 10.1"),
        ("cudnn/8.1/8.1.1", "cudnn 8.1.1"),
        ("libs/cudnn/8.2.1.32/binary-cuda-11.3.0", "cudnn 8.2.1.32 11.3.0"),
        ("cuDNN/8.9.2.26-CUDA-12.1.1", "cudnn 8.9.2.26 12.1.1 12.1.1"),
        ("NCCL/2.18.3-GCCcore-12.3.0-CUDA-12.1.1", "nccl 2.18.3 12.1.1 12.1.1"),
        ("cudnn/8.9.7.29-12-3s4v3zq", "cudnn 8.9.7.29 12"),
        ("cudnn/8.7.0.84-11.8", "cudnn 8.7.0.84 11.8"),
        ("cudnn/8.9.7.29-12-gcc-13.2.0-vpzj2v4", "cudnn 8.9.7.29 12"),
        ("cudnn/8.9.7.29-12--gcc--12.2.0-cuda-12.1", "cudnn 8.9.7.29 12.1"),
        ("cudnn/8.9.7.29-12-cuda12.6", "cudnn 8.9.7.29 12.6"),
        ("nccl/2.22.3-1--gcc--12.2.0-cuda-12.2-spack0.22", "nccl 2.22.3 12.2"),
        ("nccl/2.18.3-1", "nccl 2.18.3"),
        ("cudnn/8.9.3_cuda12", "cudnn 8.9.3 12"),
        ("cudnn8.6-cuda11.8/8.6.0.163", "cudnn 8.6.0.163 11.8"),
        ("cuda/11.1/cudnn/8.1", "cudnn 8.1 11.1"),
        ("cuda/11.1/nccl/2.10", "nccl 2.10 11.1"),
        ("cudnn/8.6.0/cuda-11.x", "cudnn 8.6.0 11"),
        ("cudnn/cuda-11.x/8.2.0", "cudnn 8.2.0 11"),
        ("cuDNN/8.9.4-cuda11.8", "cudnn 8.9.4 11.8"),
        ("cudnn/v9.6.0.74-prod-cuda-12.X", "cudnn 9.6.0.74 12"),
        ("cudnn/9.8.0.87-cuda", "cudnn 9.8.0.87"),
        ("cudnn/9.0v7.3.0.29", "cudnn 7.3.0.29 9.0"),
        ("cudnn-7.1.4-cuda90", "cudnn 7.1.4 9.0"),
        ("nccl2-cuda11.8-gcc11/2.16.5", "nccl 2.16.5 11.8"),
        *[
            (name, "")
            for name in (
                *("cpe-cuda/23.03", "nvhpc-hpcx-cuda12/24.5", "NVHPC/23.7-CUDA-12.1.1", "cuda/", "cuda/12"),
                *("cuda11.8/blas/11.8.0", "cudacore/.12.6.2", "openmpi/4.1-cuda-12.1", "openmpi/cuda/4.1.5"),
                *("nccl-tests/2.13.6", "aws-ofi-nccl/1.7.4", "cudnn-frontend/1.5.0", "pytorch/2.1/cudnn/8.9"),
                *("cuda/12.2/openmpi/4.1", "cuda/12.1;reboot", "/apps/cuda/12.1", "CUDA-Samples/12.1"),
                *("cuda-python/12.1.0", "cuda/12.2/samples", "cuda/12.2/gcc/openmpi/4.1", "cuda-gcc-12.3"),
            )
        ],
    ],
)
def test_module_names(name, expected):
    found = module_library(name)
    parts = (found.name, found.version, found.cuda, found.needs_cuda) if found else ()
    assert " ".join(filter(None, parts)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "   cuda/11.8 (D)    R/3.6.1\n   cuda/stable -> cuda/11.8\n   cudnn/8.6 (L,D)",
        "/apps/cuda/9.9:\ncuda/\ncuda/11.8(default) <L>\ncuda/12.0(@cuda/11.8)\ncuda/12.1(@)\ncudnn/8.6",
        "Currently Loaded Modules:\n  1) gcc/12.2.0   2) cuda/11.8   3) cudnn/8.6",
        "  cuda: cuda/11.8\n  cudnn: cudnn/8.6, other/1.0",
    ],
)
def test_module_lists(text):
    assert [library.load for library in read_modules(text)] == [("cuda/11.8",), ("cudnn/8.6",)]


def test_a_spider_page_gives_one_way_for_each_toolkit():
    found = read_modules("""  cudnn: cudnn/8.9.5.29
    You will need to load all module(s) on any one of the lines below before the "cudnn/8.9.5.29" module is
    available to load.

      StdEnv/2023  gcc/12.3  cuda/12.2
      StdEnv/2023  gcc/12.3  openmpi/4.1.5  cuda/12.2
      StdEnv/2023  gcc/12.3  cuda/12.6

    Help:""")
    assert {(library.name, library.needs_cuda, " ".join(library.load)) for library in found} == {
        ("cuda", None, "StdEnv/2023 gcc/12.3 cuda/12.2"),
        ("cuda", None, "StdEnv/2023 gcc/12.3 cuda/12.6"),
        ("cudnn", "12.2", "StdEnv/2023 gcc/12.3 cuda/12.2 cudnn/8.9.5.29"),
        ("cudnn", "12.6", "StdEnv/2023 gcc/12.3 cuda/12.6 cudnn/8.9.5.29"),
    }


@pytest.mark.parametrize(
    "text",
    [
        (SAMPLES / "spack-find.json").read_text(),
        "==> Warning: [old] setting\n" + (SAMPLES / "spack-find.json").read_text(),
        "-- linux-rhel8-x86_64 / gcc@8.5.0 ---\ncudnn@8.7.0.84-11.8  py-cuda@1.2  zlib@1.3\n==> 3 installed",
        "5juudln cudnn@8.7.0.84-11.8 build_system=generic",
        "cudnn 8.7.0.84-11.8 5juudlnq4w",
    ],
)
def test_spack_lists(text):
    (found,) = read_spack(text)
    assert (found.version, found.cuda, found.load) == ("8.7.0.84", "11.8", ("cudnn@8.7.0.84-11.8",))


def test_a_spec_that_matches_two_installs_gets_its_hash():
    found = read_spack("aaaaaaa cuda@12.4  bbbbbbb cuda@12.4.1\nccccccc cuda@11.8.0  ddddddd cuda@11.8.0")
    specs = ["cuda@12.4/aaaaaaa", "cuda@12.4.1", "cuda@11.8.0/ccccccc", "cuda@11.8.0/ddddddd"]
    assert [library.load[0] for library in found] == specs


def test_every_json_list_is_read_and_a_cut_one_is_refused():
    text = '[{"name": "cuda", "version": "11.8.0"}]\n' + (SAMPLES / "spack-find.json").read_text()
    assert [library.name for library in read_spack(text)] == ["cuda", "cudnn"]
    with pytest.raises(InputError, match="cut short"):
        read_spack(text[:-20])


def test_spacks_nccl_knows_its_toolkit_and_gpus():
    nccl = {"name": "nccl", "version": "2.21.5-1", "hash": "n", "parameters": {"cuda_arch": ["80", "90a"]}}
    rows = [{"name": "cuda", "version": "12.4.1", "hash": "c"}, {**nccl, "dependencies": [{"hash": "c"}]}]
    found = read_spack(json.dumps(rows, indent=2))[1]
    assert (found.version, found.cuda, found.sms) == ("2.21.5", "12.4.1", (80, 90))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gpu*|gpu:a100:4(S:0-1)", [("a100", "A100", 4, False)]),
        ("gpu gpu:a100:2(S:0,2),gpu:a100:2(S:1),shard:8", [("a100", "A100", 4, False)]),
        ("gpu:4", [(None, None, 4, False)]),
        ("p|gpu:a100:2,gpu:V100:2", [("a100", "A100", 2, False), ("V100", "V100", 2, False)]),
        ("p|gpu:3g.20gb:2", [("3g.20gb", None, 2, True)]),
        ("p|gpu:rtx_4090:1(IDX:0)", [("rtx_4090", "RTX 4090", 1, False)]),
        ("p|gpu:rtx6000:1", [("rtx6000", None, 1, False)]),
        ("general|(null)", []),
        ("p|up|infinite|2|32+|64000+|gpu:2|ib,v100", [(None, "V100", 2, False)]),
        ("p|up|infinite|2|32|64000|gpu|(null)", [(None, None, 1, False)]),
        ("p|up|infinite|2|32|64000|gpumem:16G,gpu:0|v100", []),
    ],
)
def test_gres(line, expected):
    (partition,) = read_sinfo(line, load_matrix())
    assert [(kind.gres, kind.gpu, kind.gpus, kind.mig) for kind in partition.nodes] == expected


def test_rows_of_one_kind_are_joined():
    rows = (
        "p*|up|4:00:00|2|32|100|gpu:4|rack1,a40|1-8|a[1-2]\np*|up|4:00:00|3|64|200|gpu:4|rack2,a40|1-8|b[1-3]"
    )
    (partition,) = read_sinfo(rows, load_matrix())
    (kind,) = partition.nodes
    assert (partition.default, partition.max_time, partition.max_nodes) == (True, "4:00:00", 8)
    assert (kind.count, kind.cpus, kind.constraint, kind.hosts) == (5, 64, "a40", "a[1-2],b[1-3]")


PIECES = [
    "cuda",
    "cudnn",
    "nccl",
    "gpu:",
    "up",
    "/",
    "@",
    "|",
    "12.1",
    "8",
    "-",
    " ",
    "\n",
    ",",
    "(",
    '[{"',
    "²",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gives_well_formed_libraries_or_none(text):
    read_nvidia_smi(text), read_sinfo(text, load_matrix())
    for library in (*read_modules(text), *read_spack(text)):
        assert library.version.replace(".", "").isdecimal() and library.version in library.load[-1]


@pytest.mark.parametrize(
    "text",
    [
        "Tesla V100-SXM2-16GB, 510.47.03\n",
        "0, 510.47.03, Tesla V100-SXM2-16GB, 300.00\n",
        "0: name, driver_version\n0: Tesla V100-SXM2-16GB, 510.47.03\n",
    ],
)
def test_csv_with_no_header_or_with_sruns_labels(text):
    assert read_nvidia_smi(text) == SmiReport("510.47.03", None, (SeenGpu("Tesla V100-SXM2-16GB"),))


def test_a_power_is_not_taken_for_a_driver():
    assert read_nvidia_smi("Tesla V100-SXM2-16GB, 300.00\n") is None
