import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent


def test_ddp_fsdp_and_dtensor_on_two_processes_match_one(tmp_path, own_formulas):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }

    def run(rank):
        command = [sys.executable, HERE / "distributed_worker.py", str(rank), tmp_path / "store"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    with ThreadPoolExecutor(2) as pool:
        workers = list(pool.map(run, range(2)))
    assert [w.returncode for w in workers] == [0, 0], "\n".join(w.stderr for w in workers)
