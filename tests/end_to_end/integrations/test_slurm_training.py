"""Lightning and torchrun, from the batch scripts that people write for them."""

import json

import pytest

from headway.worker.ports import Ports
from tests.end_to_end.driver import until
from tests.end_to_end.front import SECONDS

pytestmark = pytest.mark.timeout(1200)

LIGHTNING = """
import json, os, pathlib, time
import lightning, torch

class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def on_train_start(self):
        self.first_epoch = self.current_epoch

    def training_step(self, batch, index):
        if self.current_epoch == 5 and "SLURM_RESTART_COUNT" not in os.environ:
            pathlib.Path(f"halfway{self.global_rank}").touch()
            while not pathlib.Path("release").exists():
                time.sleep(0.05)
        return ((self.slope - batch) ** 2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)

model = Line()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=30, use_distributed_sampler=False,
    logger=False, enable_progress_bar=False, enable_checkpointing=False,
)
target = 2.0 + 2 * int(os.environ["SLURM_PROCID"])
trainer.fit(model, torch.utils.data.DataLoader([target] * 2))
pathlib.Path(f"result{trainer.global_rank}").write_text(json.dumps([
    type(trainer.strategy.cluster_environment).__name__, trainer.world_size, model.first_epoch,
    round(model.slope.item(), 3),
]))
"""

ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"{os.environ['HEADWAY_WORKER']}: {total.item()} from {dist.get_world_size()}\\n", end="")
dist.destroy_process_group()
"""

TORCHRUN = """
#SBATCH --nodes=2
#SBATCH --ntasks=2
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=2
nodes=($(scontrol show hostnames $SLURM_JOB_NODELIST))
worker=$(srun --nodes=1 --ntasks=1 -w "${nodes[0]}" printenv HEADWAY_WORKER)
[ "$worker" = "$HEADWAY_WORKER" ] || exit
export GLOO_SOCKET_IFNAME=lo
srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 2 --local_addr 127.0.0.1 \\
    --rdzv_id $SLURM_JOB_ID --rdzv_backend c10d --rdzv_endpoint ${nodes[0]}:$HEADWAY_MAIN_PORT \\
    reduce.py
"""


def test_lightning_on_two_processes_saves_requeues_and_resumes(front):
    front.write("train.py", LIGHTNING)
    options = "--nodes=1 --ntasks-per-node=2 --signal=SIGUSR1@90 -o out --open-mode=append"
    # Lightning's own choice of a port follows from the job's id, and may be taken.
    ports = Ports()
    script = f"MASTER_PORT={ports.find_free()} GLOO_SOCKET_IFNAME=lo srun python train.py"
    job = front.sbatch(options, script)
    until(lambda: len([*front.folder.glob("halfway?")]) == 2 or job.done(), SECONDS)
    front.sh(f"scancel --signal=USR1 {job.id}")

    def is_requeued():
        (task,) = front.client.queue([job.id])[0].started_tasks
        return task.ending or len(task.attempts) > 1 or task.state.finished

    until(is_requeued, SECONDS)
    front.release()
    assert front.ended(job) == "succeeded", front.read("out")
    # Alone, the two would reach 2 and 4.
    for rank in (0, 1):
        environment, world, first_epoch, slope = json.loads(front.read(f"result{rank}"))
        assert (environment, world, slope) == ("SLURMEnvironment", 2, 3.0)
        assert first_epoch >= 5


def test_torchrun_under_srun_on_two_workers(front):
    front.write("reduce.py", ALL_REDUCE)
    out, _ = front.batch("", TORCHRUN)
    assert sorted(out) == ["far: 10 from 4"] * 2 + ["head: 10 from 4"] * 2
