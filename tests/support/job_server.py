"""Stands in for the JVM that runs Flink's job server. It takes that command's arguments.

It runs the pipeline as Beam's local job service does, or holds it if `hold` is in the log's folder.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from apache_beam.runners.portability.local_job_service import LocalJobServicer
from google.protobuf.json_format import MessageToDict

LOG = Path(os.environ["JOB_SERVER_LOG"])


def log(**entry):
    with LOG.open("a") as sink:
        print(json.dumps(entry), file=sink)


class Servicer(LocalJobServicer):
    def Prepare(self, request, context=None, timeout=None):
        log(options=MessageToDict(request.pipeline_options))
        return super().Prepare(request, context, timeout)

    def create_beam_job(self, *arguments):
        job = super().create_beam_job(*arguments)
        if LOG.with_name("hold").exists():
            job.run = lambda: None
        return job

    def GetMessageStream(self, request, context=None):
        threading.Timer(1, log, kwargs={"watched": True}).start()  # once the job is submitted
        return super().GetMessageStream(request, context)

    def Cancel(self, request, context=None, timeout=None):
        log(cancelled=True)
        return super().Cancel(request, context, timeout)


signal.signal(signal.SIGINT, lambda *_: os._exit(130))
if "-Xrs" not in sys.argv:  # as a JVM does
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
servicer = Servicer()
servicer.start_grpc_server(int(sys.argv[sys.argv.index("--job-port") + 1]))
threading.Event().wait(120)
