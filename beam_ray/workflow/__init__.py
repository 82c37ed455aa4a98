"""Workflows: functions, agents and teams as steps, in sequence, in parallel and in branches."""

from beam_ray.workflow.blocks import Continue, Stop, branch, parallel, sequence, step
from beam_ray.workflow.context import Context, ref
from beam_ray.workflow.log import ExecutionLog, Result, StepLog, WorkflowFailed
from beam_ray.workflow.workflow import Workflow

__all__ = [
    "Context",
    "Continue",
    "ExecutionLog",
    "Result",
    "StepLog",
    "Stop",
    "Workflow",
    "WorkflowFailed",
    "branch",
    "parallel",
    "ref",
    "sequence",
    "step",
]
