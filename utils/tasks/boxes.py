from utils.tasks.task import BOXES, Task

BoxTask = Task
__all__ = ["BOXES", "BoxTask"]
