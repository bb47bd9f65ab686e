"""What `run` and `query` both say about a question."""

from streambird.cli.messages import say
from streambird.job import periods
from streambird.job.question import Question


def say_range(question: Question, last: str | None) -> None:
    if last and question.start is not None and question.end is not None:
        start, end = (
            periods.to_datetime(at, question.table.batch.zone).isoformat() for at in (question.start, question.end)
        )
        say(f"--last {last} is rounded outward to whole buckets: {start} to {end}")
