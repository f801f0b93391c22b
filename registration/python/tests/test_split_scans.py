"""Scans of DTensors that are split along the scanned dim, on Gloo processes over loopback."""

import os
import subprocess
import sys
from pathlib import Path

WORKER = Path(__file__).with_name("split_scan_worker.py")


def test_split_scans_match_one_process_and_send_only_carries(tmp_path):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [sys.executable, WORKER, tmp_path / "store"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
