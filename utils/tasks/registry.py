"""The task for each value of --predict."""

from utils.core.geometry.task_spec import TaskSpec
from utils.tasks.keypoints import KeypointTask
from utils.tasks.masks import MaskTask
from utils.tasks.oriented import OrientedTask
from utils.tasks.task import Task

TASKS = {"boxes": Task, "masks": MaskTask, "oriented": OrientedTask, "keypoints": KeypointTask}


def task_for(spec: TaskSpec) -> Task:
    return TASKS[spec.name](spec)
