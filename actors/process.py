"""Garbage collector and scheduler settings (SCHED_BATCH) for an actor that makes thousands of small calls."""

import gc
import os
from contextlib import suppress

import psutil


def configure_process() -> None:
    gc.set_threshold(20_000)  # at Python's 700, the objects of calls in flight are scanned again and again
    if hasattr(os, "SCHED_BATCH"):
        # Where actors outnumber cores, each one that wakes would otherwise interrupt another in mid-batch.
        for thread in psutil.Process().threads():
            with suppress(OSError):  # it has ended, or a sandbox forbids this
                os.sched_setscheduler(thread.id, os.SCHED_BATCH, os.sched_param(0))
