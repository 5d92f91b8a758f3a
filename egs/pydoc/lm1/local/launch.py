"""launch.py PROCESSES ARGUMENTS...: torchrun on this machine alone, on a free port.

The processes have said what went wrong, so torchrun's own traceback is left out.
"""

import os
import socket
import sys

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import main as torchrun


def launch(processes: str, *arguments: str) -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    place = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    try:
        torchrun(["--nnodes=1", f"--nproc-per-node={processes}", *place, *arguments])
    except SignalException as stop:
        return 128 + stop.sigval
    except ChildFailedError as error:
        status = error.get_first_failure()[1].exitcode
        return status if status > 0 else 128 - status
    return 0


if __name__ == "__main__":
    sys.exit(launch(*sys.argv[1:]))
