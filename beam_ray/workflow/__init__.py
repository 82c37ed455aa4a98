"""Workflows: functions, agents and teams as steps, in sequence, in parallel and in branches."""

from beam_ray.workflow.blocks import Continue, Stop, branch, parallel, sequence, step
from beam_ray.workflow.context import WorkflowContext, ref
from beam_ray.workflow.log import ExecutionLog, StepLog, WorkflowFailed, WorkflowResult
from beam_ray.workflow.workflow import Workflow

__all__ = [
    "Continue",
    "ExecutionLog",
    "StepLog",
    "Stop",
    "Workflow",
    "WorkflowContext",
    "WorkflowFailed",
    "WorkflowResult",
    "branch",
    "parallel",
    "ref",
    "sequence",
    "step",
]
