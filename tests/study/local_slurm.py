"""A real Slurm of one node on the loopback interface, without root or systemd."""

import getpass
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATH = f"{os.environ['PATH']}:/usr/sbin"
PROGRAMS = ("munged", "mungekey", "slurmctld", "slurmd", "sbatch")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=2000
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running():
    """Yields the path of its configuration, for `SLURM_CONF`."""
    with ExitStack() as stack:
        # Short, as a socket's path must be.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {
            "home": home,
            "user": getpass.getuser(),
            "ports": (free_port(), free_port()),
        }
        (home / "slurm.conf").write_text(CONFIGURATION.format(**settings))
        environment = os.environ | {
            "SLURM_CONF": str(home / "slurm.conf"),
            "PATH": PATH,
        }

        def call(*command):
            return subprocess.run(
                command, env=environment, capture_output=True, text=True
            ).stdout

        def start(*command):
            stack.callback((daemon := subprocess.Popen(command, env=environment)).wait)
            stack.callback(daemon.terminate)

        call("mungekey", "--keyfile", home / "key")
        files = {
            "key-file": "key",
            "socket": "munge",
            "pid-file": "munge.pid",
            "seed-file": "seed",
        }
        start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{option}={home / name}" for option, name in files.items()),
        )
        until((home / "munge").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        until(lambda: "idle" in call("sinfo", "--noheader", "--format=%T"), 60)
        stack.callback(call, "scancel", "--signal=KILL", "--full", "--partition=main")
        yield environment["SLURM_CONF"]
