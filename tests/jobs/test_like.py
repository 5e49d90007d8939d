"""`sbatch --like`: what is kept of a site's script, under each scheduler. Launchers are stand-ins here."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild.cluster.like.read import as_text, read_site_script
from envbuild.environment.installed import find_environment
from envbuild.errors import InputError
from envbuild.jobs.write import sbatch
from envbuild.model.job import JobRequest, SlurmOptions
from tests.support.cluster import as_if_built, assert_shellcheck_passes, bash, program, succeeded, write

SLURM = """\
#!/bin/bash -l
#SBATCH -A lab      # the account
#SBATCH -C 'gpu&hbm80g'
#SBATCH -N2 --ntasks-per-node 2
#SBATCH --gres=gpu:h100:2,disk:50 --gpu-bind=single:1
#SBATCH -c 12
#SBATCH --mem=100G
#SBATCH --array=1-5
##SBATCH --partition=old
module purge
ml gcc/13 CUDA/12.4 Miniforge3 aws-ofi-nccl/1.9
eval "$(conda shell.bash hook)" && conda activate old
root=/opt/fabric unused=$(wc -l < list)
export LD_LIBRARY_PATH=$root/lib:$CONDA_PREFIX/lib:$root/deps:$LD_LIBRARY_PATH
export NCCL_NET="AWS Libfabric" HF_TOKEN=hunter2 PYTHONPATH=/old
export https_proxy=http://me:hunter2@example.org
if [[ -d /nowhere ]]; then export SCRATCH=/nowhere; else export SCRATCH=/tmp; fi
rm -rf results
cat > settings <<END
export FROM_A_DOCUMENT=1
END
FI_LOG=warn srun --mpi=pmix -n 4 --gpus-per-task=1 \\
    python old.py --key hunter2 > log
#SBATCH --qos=late
"""
PBS = """\
#PBS -q gpu
#PBS -l select=2:ncpus=16:mpiprocs=2:ngpus=2:mem=50gb:model=x,walltime=2:00:00
module load craype cray-python
mpiexec -n 4 --ppn 2 --depth=8 ./bind.sh python old.py
"""
SGE = "#$ -pe smp 4\n#$-l gpu=1,h_vmem=6G\n#$ -wd /old\nexport CUDA_VISIBLE_DEVICES=$SGE_GPU\npython old.py\n"
LSF = """\
#BSUB -n 8 -W 90
#BSUB -R "span[ptile=4] rusage[mem=4GB]"
#BSUB -gpu "num=1:j_exclusive=yes"
./old
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return find_environment(as_if_built(tmp_path_factory.mktemp("like") / "env"))


def job(environment, text, command=("python", "new.py"), time=None, **fields):
    like = read_site_script(text, "old.sh")
    return sbatch(environment, JobRequest(command, like=like, slurm=SlurmOptions(time=time), **fields))


def head(script):
    lines = script.text.partition("\n\n")[0].splitlines()[1:-1]
    return sorted(line.partition(" ")[2] for line in lines)


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        (
            SLURM,
            {},
            "--account=lab|--constraint=gpu&hbm80g|--nodes=2|--ntasks-per-node=2|--gres=gpu:h100:2,disk:50"
            "|--cpus-per-task=12|--mem=100G",
        ),
        (
            SLURM,
            {"nodes": 1, "gpus": 1, "array": "0-3"},
            "--account=lab|--constraint=gpu&hbm80g|--nodes=1|--ntasks-per-node=1|--gres=gpu:h100:1,disk:50"
            "|--cpus-per-task=12|--mem=50G|--array=0-3",
        ),
        (
            "#SBATCH -G 2 --cpus-per-gpu=4 --mem-per-gpu=9G",
            {"cpus": 3, "memory_mb": 1500},
            "--nodes=1|--ntasks-per-node=1|--gpus=2|--cpus-per-task=3|--mem=1500M",
        ),
        (
            "#SBATCH -n2 --gpus-per-task=a:1",
            {"gpus": 1, "tasks": 3},
            "--nodes=1|--ntasks-per-node=3|--ntasks=3|--gpus-per-node=a:1",
        ),
        ("#SBATCH -p whole -N 2", {"nodes": 3}, "--partition=whole|--nodes=3|--ntasks-per-node=1"),
        ("#SBATCH --gres gpu --mem-per-gpu 1G", {"gpus": 0}, "--nodes=1|--ntasks-per-node=1"),
        (
            "#SBATCH --gres=gpu:1 --signal=USR2@60",
            {},
            "--nodes=1|--ntasks-per-node=1|--gres=gpu:1|--signal=B:USR2@60",
        ),
        (
            PBS,
            {"nodes": 3, "gpus": 4, "array": "0-9%2"},
            "-q gpu|-l select=3:ncpus=32:mpiprocs=4:ngpus=4:mem=100gb:model=x|-l walltime=2:00:00"
            "|-l place=scatter|-J 0-9%2|-r y",
        ),
        (
            "#PBS -l ngpus=1,ncpus=12,mem=1tb",
            {"nodes": 2, "gpus": 2, "time": "1-0"},
            "-l ngpus=4|-l ncpus=48|-l mem=4tb|-l walltime=24:00:00",
        ),
        (
            "#PBS -l nodes=2:ppn=8:gpus=2,mem=8gb",
            {"nodes": 1, "gpus": 1},
            "-l nodes=1:ppn=4:gpus=1|-l mem=2gb",
        ),
        (
            SGE,
            {"gpus": 2, "array": "1-4%2"},
            "-pe smp 8|-l gpu=2|-l h_vmem=6G|-S /bin/bash|-cwd|-t 1-4|-tc 2",
        ),
        (SGE, {"memory_mb": 8192}, "-pe smp 4|-l gpu=1|-l h_vmem=2G|-S /bin/bash|-cwd"),
        ("#$ -l gpus=0.25\n#$ -pe omp 4", {"gpus": 2}, "-l gpus=0.25|-pe omp 4|-S /bin/bash|-cwd"),
        ("#BSUB -nnodes 2", {"nodes": 4, "gpus": 6}, "-nnodes 4"),
        (
            LSF,
            {"nodes": 3, "gpus": 2, "time": "61:30", "resume": True},
            '-n 24|-W 1:02|-R "span[ptile=8] rusage[mem=4GB]"|-gpu num=2:j_exclusive=yes|-Q 99',
        ),
        (
            "#BSUB -R rusage[mem=9,ngpus_excl_p=2]",
            {"gpus": 0, "array": "1-3"},
            "-R rusage[mem=9]|-n 1|-J job[1-3]",
        ),
    ],
)
def test_the_directives_keep_the_files_form_at_the_jobs_size(environment, text, fields, expected):
    assert head(job(environment, text, **fields)) == sorted(expected.split("|"))


def test_a_request_that_cannot_be_scaled_is_kept_with_a_warning(environment):
    script = job(environment, "#$ -l whole_nodes=2\nmpirun -np 8 -npernode 4 python old.py")
    assert "-l whole_nodes=2" in head(script) and "mpirun -np 8 -npernode 4 /bin/bash" in script.text
    assert any("2 node(s) with 4 GPU(s)" in warning for warning in script.warnings)


@pytest.mark.parametrize(
    ("text", "fields", "said"),
    [
        ("python old.py\n#SBATCH -N 1", {}, "no #SBATCH"),
        ("#SBATCH -N 1\n#SBATCH hetjob", {}, "heterogeneous"),
        ("#SBATCH -J 'a", {}, "quote is not closed"),
        ("#SBATCH -N 1\n\necho $(a", {}, "line 3"),
        (SGE, {"nodes": 2}, "on one host"),
        (SGE, {"array": "0-3"}, "starts at 1"),
        (SGE, {"resume": True}, "--time"),
        (SGE, {"name": "a#b"}, "cannot hold"),
        (PBS, {"name": "a\n#PBS -q other"}, "newline"),
        ("#PBS -l select=1:ncpus=1+2:ngpus=4", {}, "unlike chunks"),
    ],
)
def test_refusals(environment, text, fields, said):
    with pytest.raises(InputError) as caught:
        job(environment, text, **fields)
    assert said in f"{caught.value.message} {caught.value.hint}"


def test_the_sites_side_is_kept_and_the_old_programs_is_not(environment, tmp_path):
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    script = job(environment, SLURM, ("python", "-c", show))
    write(tmp_path / "job.sh", script.text)
    write(tmp_path / "results/precious")
    program(tmp_path / "bin/module", 'echo "$*" >> modules')
    program(tmp_path / "bin/scontrol", "echo node1; echo node2")
    program(
        tmp_path / "bin/srun", 'echo "$*" > launched; while [[ $1 != -- ]]; do shift; done; shift; exec "$@"'
    )
    seen = json.loads(succeeded(bash("bash job.sh", tmp_path, {"SLURM_JOB_ID": 7})))
    assert (tmp_path / "modules").read_text().splitlines() == [
        "purge",
        "load gcc/13",
        "load aws-ofi-nccl/1.9",
    ]
    assert {"/opt/fabric/lib", "/opt/fabric/deps"} <= set(seen["LD_LIBRARY_PATH"].split(":"))
    assert (seen["SCRATCH"], seen["FI_LOG"], seen["JAX_COORDINATOR_ADDRESS"]) == (
        "/tmp",
        "warn",
        "node1:61447",
    )
    assert seen.keys().isdisjoint(("PYTHONPATH", "FROM_A_DOCUMENT", "https_proxy"))
    launched = (tmp_path / "launched").read_text()
    assert "--mpi=pmix" in launched and "-n 4" not in launched and "gpus-per-task" not in launched
    assert (tmp_path / "results/precious").exists() and "wc -l" not in script.text
    account = "\n".join(script.account)
    assert "hunter2" not in script.text + account + as_text(read_site_script(SLURM, ""))
    for dropped in ("CUDA/12.4", "rm -rf", "--gpu-bind", "HF_TOKEN", "--qos=late", "--array"):
        assert any(line.startswith("Dropped") and dropped in line for line in script.account), dropped


@pytest.mark.parametrize(
    ("body", "kept", "gone"),
    [
        (
            "set_up() {\n module load cuda ofi\n export NCCL_A=1\n}\nset_up",
            "load ofi\n export NCCL_A=1\n}\nset_up",
            "cuda",
        ),
        (
            "if true; then conda activate x; export NCCL_A=1; fi",
            "if true; then :; export NCCL_A=1; fi",
            "conda",
        ),
        (
            "srun bash -c 'ml ofi; export RANK=1 NCCL_A=1; python old.py'",
            "module load ofi\nexport NCCL_A=1",
            "RANK=1",
        ),
        (
            'GO="mpirun -mca pml ucx"\n$GO -x PYTHONPATH=/old -hostfile own python old.py',
            "2 -mca pml ucx /bin",
            "/old",
        ),
        (
            "cd /project\nsource ./fabric.sh",
            'cd /project\nsource ./fabric.sh\ncd "$envbuild_folder"',
            "conda",
        ),
        ("srun --preserve-env --novel old --steps 3", '--preserve-env -- "$@"', "old"),
        ("mpiexec --novel ./old -x", "2 --novel /bin", "./old"),
        (
            "mpiexec -genv A=5 -env B 6 -genv HF_TOKEN hunter2 python a.py",
            "-genv A=5 -env B 6 /bin",
            "hunter2",
        ),
        (
            "T=hunter2; export HF_TOKEN=$T A_KEY=${A_KEY:-hunter2} B=1\nmy_token=hunter2 python a.py",
            "B=1",
            "hunter2",
        ),
        ("O='--comment=$(touch x)'\nsrun $O python a.py", "srun", "touch"),
        ("export MASTER_ADDR=localhost SLURM_NTASKS=1 B=1", "{\nexport B=1\n}", "localhost"),
        ("if true; then export CUDA_VISIBLE_DEVICES=0 B=1; fi\nspack load", "then export B=1", "DEVICES=0"),
        ("cd /project\nexport LD_PRELOAD=/old/libnccl.so A=1", "export A=1", "/project"),
        (
            "#SBATCH --export=ALL,MY_KEY=hunter2\nwandb login hunter2\nexport DB_PASS=hunter2",
            "export=ALL\n",
            "hunter2",
        ),
    ],
)
def test_the_ways_in_which_scripts_are_really_written(environment, body, kept, gone):
    script = job(environment, f"#SBATCH -N 2 --gres=gpu:1\n{body}")
    before, _, rest = script.text.partition("set -euo")
    ours = before + rest.rpartition("set -f")[2]
    assert kept in ours and gone not in ours and "hunter2" not in "".join(script.account)
    assert not any("TCP" in warning for warning in script.warnings)


def test_what_a_profile_keeps_of_a_script_reads_back_the_same():
    text = "#SBATCH -G 1\nspack load python\nml ofi\napptainer exec --env FI_A=1 x.sif python a.py"
    first = read_site_script(text, "")
    again = read_site_script(as_text(first), "")
    assert (again.setup, again.lost_fabric) == (first.setup, ("FI_A",))


def test_a_csh_script_gives_bash(environment):
    text = "#!/bin/tcsh\n#$ -l gpu=1\nsource a.csh\nif ($?A) then\n x\nendif\nset a = /b\nsetenv C $a\n"
    assert "{\na=/b\nexport C=$a\n}" in job(environment, text).text


def test_fabric_settings_that_cannot_be_kept_are_named(environment):
    script = job(environment, "#SBATCH -G 1\nsrun apptainer exec --env FI_PROVIDER=cxi x.sif python old.py")
    assert any("FI_PROVIDER" in warning and "TCP" in warning for warning in script.warnings)


def test_a_module_that_loads_only_above_a_cuda_still_loads(environment, tmp_path):
    write(tmp_path / "job.sh", job(environment, "#SBATCH -G 1\nmodule load cuda/12 nccl/2", ("true",)).text)
    program(tmp_path / "bin/module", '[[ $* == *cuda* ]] && echo "$*"')
    assert succeeded(bash("bash job.sh", tmp_path)) == "load cuda/12 nccl/2\n"


@pytest.mark.parametrize("text", [SLURM, PBS, SGE, LSF])
def test_a_file_as_users_save_it_gives_the_same_job(environment, envbuild, tmp_path, text):
    clean = job(environment, text).text
    odd = text.replace("#SBATCH ", "#SBATCH\t").replace("-q gpu", '-q  "gpu"').replace("\n", "\r\n")
    (tmp_path / "old.sh").write_bytes(f"\r\n{odd}".encode("utf-16"))
    envbuild(
        "sbatch", "--prefix", environment.prefix, "--like", "old.sh", "-o", "job.sh", "--", "python", "new.py"
    )
    assert (tmp_path / "job.sh").read_text() == clean


@pytest.mark.parametrize(
    ("head", "named"),
    [
        ("#SBATCH -G 1\n#SBATCH ~-account=lab", "#SBATCH ~-account"),
        ("#SBATCH -G 1 ~partition=volta", "#SBATCH ~partition"),
        ("#PBS -l select=1:ngpus=1\n#PBS ~q gpu", "#PBS ~q"),
        ("#$ ~l gpu=1", "#$ ~l"),
    ],
)
def test_an_option_with_a_typographic_dash_is_refused_and_not_lost(head, named):
    with pytest.raises(InputError) as raised:
        read_site_script(f"{head}\npython old.py".replace("~", "\N{EN DASH}"), "old.sh")
    assert f"`{named}`".replace("~", "\N{EN DASH}") in raised.value.message


def test_a_typographic_dash_in_a_value_or_a_comment_is_only_text():
    text = '#SBATCH -J "a ~b" # one ~c\n# two ~d\npython old.py'.replace("~", "\N{EN DASH}")
    assert [value for _, value in read_site_script(text, "").options] == ["a \N{EN DASH}b"]


def test_the_profile_keeps_a_script_to_follow(environment, envbuild, tmp_path):
    write(tmp_path / "old.sh", PBS)
    write(tmp_path / "smi.txt", "name, driver_version\nTesla V100-SXM2-32GB, 550.90.07\n")
    assert envbuild("detect", "smi.txt", "--like", "old.sh", "-o", "site.toml").returncode == 0
    assert "old.py" not in (tmp_path / "site.toml").read_text()
    made = envbuild("sbatch", "--prefix", environment.prefix, "--site", "site.toml", "--", "python", "new.py")
    assert made.stdout == job(environment, PBS).text


def test_every_schedulers_scripts_pass_shellcheck(environment, tmp_path):
    sizes = (
        {},
        {"gpus": 2, "tasks": 4, "nodes": 1},
        {"nodes": 2, "gpus": 2, "array": "1-2"},
        {"gpus": 0, "tasks": 2},
    )
    scripts = [job(environment, text, time="60", resume=True) for text in (SLURM, PBS, SGE, LSF)]
    for scheduler in ("slurm", "pbs", "sge", "lsf"):
        scripts += [sbatch(environment, JobRequest(("true",), scheduler=scheduler, **size)) for size in sizes]
    assert_shellcheck_passes(*(write(tmp_path / f"{at}.sh", one.text) for at, one in enumerate(scripts)))


JOIN = """import jax, os, sys
jax.distributed.initialize()
gpus = jax.config.values['jax_cuda_visible_devices']
rank = f"{jax.process_index()}/{jax.process_count()}"
os.write(1, f"TASK {rank} {gpus} {os.environ['KEPT']} {sys.argv[1]}\\n".encode())"""
# Each starts its tasks with none of the script's variables, and in another folder.
LAUNCHERS = {
    "mpiexec": 'shift 4; for rank in 0 1; do env -iC/ PMI_RANK=$rank PMI_LOCAL_RANK=0 "$@" & done; wait',
    "pbsdsh": '[[ $2 == 2 ]] && shift 3 && cd / && exec env -i "$@"',
    "blaunch": '[[ $1 == 127.0.0.1 ]] && cd / && exec env -i /bin/sh -c "$2"',
}


@pytest.mark.parametrize(
    "text",
    [
        "#PBS -l select=2:ngpus=1\nexport KEPT=yes\nmpiexec -n 2 --ppn 1 python old.py",
        "#PBS -l select=2:ngpus=1\nexport KEPT=yes",
        "#BSUB -n 2 -R span[ptile=1] -gpu num=1\nexport KEPT=yes",
    ],
)
def test_tasks_meet_under_a_launcher_that_jax_does_not_know(environment, tmp_path, text):
    folder = tmp_path / "a b"
    write(folder / "job.sh", job(environment, text, ("python", "-c", JOIN, "$HOME 'x'")).text)
    for name, body in LAUNCHERS.items():
        program(folder / "bin" / name, body)
    job_has = {
        "PBS_NODEFILE": write(folder / "nodes", "localhost\nlocalhost\n127.0.0.1\n"),
        "PBS_JOBID": f"{len(text)}.server",
        "LSB_MCPU_HOSTS": "localhost 1 127.0.0.1 1",
        "LSB_JOBID": len(text),
        "ENVBUILD_ALLOW_CPU": 1,
    }
    said = [line for line in succeeded(bash("bash job.sh", folder, job_has)).splitlines() if "TASK" in line]
    assert sorted(said) == [f"TASK {rank}/2 0 yes $HOME 'x'" for rank in (0, 1)]
    assert not list(folder.glob(".envbuild-task*"))


def test_one_failed_task_ends_the_others(environment, tmp_path):
    fails = "[[ $ENVBUILD_RANK == 1 ]] && exit 7; exec sleep 600"
    write(tmp_path / "job.sh", job(environment, SGE, ("bash", "-c", fails), gpus=2, tasks=2).text)
    assert bash("bash job.sh", tmp_path, {"JOB_ID": 1}, timeout=60).returncode == 7


def test_a_job_that_is_cancelled_after_its_warning_stays_cancelled(environment, tmp_path):
    cancelled = "kill -USR1 $PPID; sleep 0.2; kill -TERM $PPID; sleep 0.2"
    script = job(
        environment, "#SBATCH -G 1", ("bash", "-c", f"trap : USR1 TERM; {cancelled}"), "60", resume=True
    )
    write(tmp_path / "job.sh", script.text)
    program(tmp_path / "bin/scontrol", "echo requeued")
    assert bash("bash job.sh", tmp_path, {"SLURM_JOB_ID": 1}).stdout == ""
    write(tmp_path / "job.sh", script.text.replace("kill -TERM $PPID", "true"))
    assert bash("bash job.sh", tmp_path, {"SLURM_JOB_ID": 1}).stdout == "requeued\n"


def test_resume_warns_by_the_clock_where_no_signal_comes_and_is_bounded(environment, tmp_path):
    saves = "trap 'echo saved; exit' USR1; while sleep 0.1; do :; done"
    write(tmp_path / "job.sh", job(environment, SGE, ("bash", "-c", saves), time="0:04", resume=True).text)
    job_has = {"JOB_ID": 1, "ENVBUILD_MOST_RESUMES": 1}
    runs = [bash("bash job.sh", tmp_path, job_has) for _ in range(2)]
    assert [(run.stdout, run.returncode) for run in runs] == [("saved\n", 99), ("saved\n", 1)]


PIECES = [*SLURM.split(" "), *"\n\n;'\"`(){}$\\#|&<", "&&", "[[ ", "if ", "fi", "case ", "f() {", "<<E"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["", " "]))
def test_any_script_is_read_or_refused(pieces, between):
    try:
        script = read_site_script(f"#SBATCH -N 1\n{between.join(pieces)}", "old.sh")
    except InputError:
        return
    assert not any("old.py" in line.text or "rm -rf" in line.text for line in script.setup)
