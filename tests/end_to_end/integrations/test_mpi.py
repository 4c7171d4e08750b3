"""Real MPI programs on two workers, through srun and through mpirun."""

import os
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.timeout(900)

PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum, neighbours;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (argc > 1) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) MPI_Abort(MPI_COMM_WORLD, atoi(argv[1]));
        pause();
    }
    printf("%d of %d, sum %d, %d on node %s\n", rank, size, sum, neighbours,
           getenv("HEADWAY_NODE_RANK"));
    return MPI_Finalize();
}
"""
JOB = "-N2 --ntasks-per-node=2"
ONE_WORLD = [f"{rank} of 4, sum 6, 2 on node {rank // 2}" for rank in range(4)]

# Open MPI would take the two workers' shared memory for one's, since they have one host name.
ON_LOOPBACK = """
export UCX_TLS=sm,self OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_hwloc_base_binding_policy=none
"""


def compiled(front, library):
    compiler = f"mpicc.{library}"
    if not (shutil.which(compiler) or os.environ.get("HEADWAY_TEST_AS_ROOT")):
        pytest.skip(f"needs Debian's {compiler}")
    front.write("sum.c", PROGRAM)
    subprocess.run([compiler, "sum.c", "-o", "sum"], cwd=front.folder, check=True)


def run(front, line, code=0):
    out, err = front.batch(JOB, ON_LOOPBACK + line, code)
    return sorted(out), "\n".join(err)


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_mpirun_spans_the_nodes_of_a_job(front, library):
    compiled(front, library)
    # MPICH copies the first node's variables to all ranks. Their parent still has its own.
    front.write(
        "rank", "exec env $(grep -z ^HEADWAY_NODE_RANK /proc/$PPID/environ | xargs -0) ./sum"
    )
    assert run(front, f"mpirun.{library} sh rank")[0] == ONE_WORLD


def test_srun_forms_one_job_of_an_mpich_program_behind_a_wrapper(front):
    compiled(front, "mpich")
    assert run(front, "srun bash -c 'exec 3< /dev/null; ./sum; true'")[0] == ONE_WORLD


def test_srun_forms_one_job_with_mpi4py(front):
    compiled(front, "mpich")
    front.write("sum.py", "from mpi4py import MPI\nprint(MPI.COMM_WORLD.allreduce(1))\n")
    script = """
        ln -s "$(mpicc.mpich -print-file-name=libmpich.so)" libmpi.so.12  # As its wheel calls it.
        LD_LIBRARY_PATH=$PWD MPI4PY_MPIABI=mpich srun --mpi=pmi2 python sum.py
    """
    assert run(front, script)[0] == ["4"] * 4


def test_no_rank_waits_for_one_that_has_gone(front):
    compiled(front, "mpich")
    script = """
        srun ./sum 9; echo a $?
        srun sh -c '[ $SLURM_PROCID = 2 ] || exec ./sum'; echo b $?
    """
    out, err = run(front, script)
    assert out == ["a 9", "b 1"]
    assert "task 2 has ended, and the other MPI ranks need it" in err


def test_open_mpi_fails_under_srun_and_is_told_to_use_mpirun(front):
    compiled(front, "openmpi")
    # Without this variable it does not notice srun, as release 5 never does.
    out, err = run(front, "! srun env -u SLURM_STEP_ID -u SLURM_NODELIST ./sum")
    assert out == []
    assert "start_this_MPI_program_with_mpirun_not_srun" in err
