"""What `run` and `query` both say about a question."""

from streambird.algebra.probe import Probed
from streambird.cli.messages import say
from streambird.errors import UsageError
from streambird.job import periods
from streambird.job.question import Question


def check_item(questions: list[Question]) -> None:
    values = [value for question in questions for value in question.table.values.values()]
    if questions[0].item is not None and not any(isinstance(value, Probed) for value in values):
        raise UsageError("there is no CountMin or Bloom here to ask about --item; a key is chosen with COLUMN=VALUE")


def say_range(question: Question, last: str | None) -> None:
    if last and question.start is not None and question.end is not None:
        start, end = (
            periods.to_datetime(at, question.table.batch.zone).isoformat() for at in (question.start, question.end)
        )
        say(f"--last {last} is rounded outward to whole buckets: {start} to {end}")
