"""Read what nvidia-smi prints: its table, `-L`, `-q` or `--format=csv`; and /proc/driver/nvidia/version."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from envbuild.model.target import SeenGpu, SmiReport
from envbuild.model.versions import version_key
from envbuild.redact import printable

_LONGEST_LINE = 500  # no line of nvidia-smi's is longer, and a log's can be
_NUMBER = r"(\d{3}\.\d{1,3}(?:\.\d{1,3})?)\b"
# The number after "NVIDIA-SMI" is the tool's own version, which can differ from the driver's.
_DRIVER = re.compile(rf"(?:(?:Driver|KMD) Version *:|NVRM version: NVIDIA .{{0,60}}? ) *{_NUMBER}")
_CUDA = re.compile(r"CUDA (?:UMD )?Version *: *(\d\d?\.\d\d?)\b")
_FAILURE = re.compile(
    r"NVIDIA-SMI has failed because[^.\n]*|NVIDIA-SMI couldn't find[^\n]{0,40}library"
    r"|Failed to initialize NVML: [^\n]{1,200}|Unable to determine the device handle for[^\n]{1,200}"
)
_NO_DEVICES = "No devices were found"
_NAME_ROW = re.compile(r"\| ?\d+ (\S[^|]*?) (?:On|Off|TCC|WDDM|N/A) ?\| ?(?:[0-9A-Fa-f]+:|N/A)")
_MEMORY = re.compile(r"(\d{1,9}) ?MiB ?/ ?(\d{1,9}) ?MiB")
_MODE = re.compile(r"(Default|E\. Process|E\. Thread|Prohibited) ?\|")
_MIG_ON = re.compile(r"\| ?Enabled\*? ?\|")
_LISTED = re.compile(r"GPU \d+: (.+?) \(UUID: ([^)]+)\)")
_LISTED_MIG = re.compile(r"MIG \S+ Device \d+:")
_CSV_COLUMNS = {"name", "gpu_name", "driver_version"}
_CSV_NAME = re.compile(r"(NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN) [\w .()-]+")
_CSV_DRIVER = re.compile(r"\d{3}\.\d{1,3}\.\d{1,3}")  # with two parts, it could be a power under `nounits`
_TASK_LABEL = re.compile(r"^\d+: ")  # from `srun --label`


def read_nvidia_smi(text: str) -> SmiReport | None:
    """None if the text holds nothing of nvidia-smi's. Of several drivers, the oldest counts.

    "No devices were found" gives a report with no GPUs and no failure: the driver did answer.
    """
    short = (line for line in printable(text).splitlines() if len(line) <= _LONGEST_LINE and line.strip())
    lines = [" ".join(line.split()) for line in short]
    tidy = "\n".join(lines)
    rows = _csv_rows(lines)
    queried = [row["driver_version"] for row in rows if re.fullmatch(_NUMBER, row.get("driver_version", ""))]
    # A paste can show the same GPUs in several forms. The table comes last, since it cuts names short.
    gpus = [_csv_gpu(row) for row in rows if row.get("name")]
    gpus = gpus or _long_form_gpus(tidy) or _listed_gpus(lines) or _table_gpus(lines)
    driver = min([*_DRIVER.findall(tidy), *queried], key=version_key, default=None)
    failure = _FAILURE.search(tidy)
    if not (driver or gpus or failure or _NO_DEVICES in tidy):
        return None
    # nvcc and torch print a "CUDA Version" too.
    cuda = min(_CUDA.findall(tidy), key=version_key, default=None) if driver else None
    return SmiReport(driver, cuda, tuple(gpus), failure.group() if failure else None)


def _table_gpus(lines: Sequence[str]) -> list[SeenGpu]:
    """The default table. Each GPU has a box, with its name on the first line and its state below."""
    gpus = []
    for number, line in enumerate(lines):
        if found := _NAME_ROW.search(line):
            below = _rest_of_box(lines[number + 1 : number + 6])
            memory, mode = _MEMORY.search(below), _MODE.search(below)
            gpus.append(
                SeenGpu(
                    name=found[1],
                    memory_mib=int(memory[2]) if memory else None,
                    used_mib=int(memory[1]) if memory else None,
                    compute_mode=_compute_mode(mode[1] if mode else ""),
                    mig=bool(_MIG_ON.search(below)),
                )
            )
    return gpus


def _rest_of_box(lines: Sequence[str]) -> str:
    ends = (number for number, line in enumerate(lines) if "+--" in line or _NAME_ROW.search(line))
    return "\n".join(lines[: next(ends, len(lines))])


def _listed_gpus(lines: Sequence[str]) -> list[SeenGpu]:
    """The lines of `-L`, which has whole names, with the rest from a table of the same GPUs."""
    gpus: list[SeenGpu] = []
    for line in lines:
        if found := _LISTED.search(line):
            gpus.append(SeenGpu(found[1], uuid=found[2]))
        elif gpus and _LISTED_MIG.search(line):
            gpus[-1] = replace(gpus[-1], mig=True)
    shown = _table_gpus(lines) if gpus else []
    if len(shown) != len(gpus):
        return gpus
    return [
        replace(row, name=gpu.name, uuid=gpu.uuid, mig=row.mig or gpu.mig)
        for row, gpu in zip(shown, gpus, strict=True)
    ]


def _long_form_gpus(text: str) -> list[SeenGpu]:
    """The blocks of `-q`."""
    return [
        SeenGpu(
            name=block.partition("\n")[0],
            memory_mib=_leading_number(_first_group(r"FB Memory Usage\nTotal : (\d+)", block)),
            used_mib=_leading_number(_first_group(r"FB Memory Usage\n(?:.*\n){1,2}Used : (\d+)", block)),
            compute_mode=_compute_mode(_first_group(r"Compute Mode : (\w+)", block)),
            mig="MIG Mode\nCurrent : Enabled" in block,
            uuid=_first_group(r"GPU UUID : (\S+)", block) or None,
        )
        for block in re.split(r"(?m)^GPU [0-9A-Fa-f:.]+\nProduct Name : ", text)[1:]
    ]


def _csv_rows(lines: Sequence[str]) -> list[dict[str, str]]:
    """The rows under each header of `--format=csv`. A line of another width ends a block."""
    rows: list[dict[str, str]] = []
    header: list[str] = []
    for line in lines:
        cells = [cell.strip() for cell in _TASK_LABEL.sub("", line).split(",")]
        if "driver_version" in cells or (len(cells) > 1 and _is_header(cells)):
            header = [cell.partition(" ")[0].replace("gpu_name", "name") for cell in cells]
        elif line and len(cells) == len(header):
            rows.append(dict(zip(header, cells, strict=True)))
        else:
            header = []
            rows += _row_with_no_header(cells)
    return rows


def _row_with_no_header(cells: Sequence[str]) -> list[dict[str, str]]:
    """Under `noheader`, only a GPU's name and a driver's version can be told apart, and only together."""
    name = next(filter(_CSV_NAME.fullmatch, cells), None)
    drivers = [cell for cell in cells if name and _CSV_DRIVER.fullmatch(cell)]
    return [{"name": name, "driver_version": drivers[0]}] if name and len(drivers) == 1 else []


def _is_header(cells: Sequence[str]) -> bool:
    """A plain `name` column could head anyone's CSV file, so it needs a column of nvidia-smi's beside it."""
    return bool(_CSV_COLUMNS.intersection(cells)) and any(
        cell.startswith(("compute_", "memory.", "mig.", "pci.")) for cell in cells
    )


def _csv_gpu(row: Mapping[str, str]) -> SeenGpu:
    capability, uuid = row.get("compute_cap", ""), row.get("uuid", "")
    return SeenGpu(
        name=row["name"],
        capability=capability if re.fullmatch(r"\d\d?\.\d", capability) else None,
        memory_mib=_leading_number(row.get("memory.total", "")),
        used_mib=_leading_number(row.get("memory.used", "")),
        compute_mode=_compute_mode(row.get("compute_mode", "")),
        mig=row.get("mig.mode.current") == "Enabled",
        uuid=uuid if uuid.startswith("GPU-") else None,
    )


def _compute_mode(text: str) -> str | None:
    """The first letter is enough: the table has "E. Process" where `-q` has "Exclusive_Process"."""
    return {"D": "default", "E": "exclusive", "P": "prohibited"}.get(text[:1])


def _first_group(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def _leading_number(text: str) -> int | None:
    found = re.match(r"[0-9]{1,9}", text)
    return int(found.group()) if found else None
