"""Random ways for a case's events to reach a store."""

from streambird.batch.backfill.backfill import backfill
from streambird.batch.backfill.plan import Policy
from streambird.batch.engines.mapreduce import File, Settings
from streambird.protocol.streaming.commit import commit
from streambird.protocol.streaming.positions import Position, Positions
from tests.protocol.feeding import micro_batch, write_lines

MIXES = ["stream", "backfill", "both", "both", "stream lags", "files end, stream begins"]


def deal(random, events, most):
    hands = [[] for _ in range(random.randint(1, most))]
    for event in events:
        random.choice(hands).append(event)
    return hands


def write_files(case, folder):
    return [
        File(source, write_lines(folder / f"{source}-{number}.jsonl", some))
        for source, events in case.events.items()
        for number, some in enumerate(deal(case.random, events, 3))
    ]


async def load(case, shards, files, mix):
    random, events, policy = case.random, case.events, Policy()
    if mix == "files end, stream begins":
        edge = case.edge(case.batch)
        events = {name: [e for e in some if isinstance(e, bytes) or e["ts"] >= edge] for name, some in events.items()}
        policy = Policy(end=round(edge.timestamp() * 1000))
    steps = [] if mix == "backfill" else await _micro_batches(random, shards, events)
    if mix == "stream lags":
        del steps[random.randint(0, len(steps)) :]
    if mix != "stream":
        steps.insert(random.randint(0, len(steps)), None)
    for micro in steps:
        if micro:
            assert not (await commit(shards, micro)).behind
        else:
            results = await backfill(shards, files, Settings(max_bad=1.0), policy)
            assert {result.outcome for result in results} <= {"published"}


async def _micro_batches(random, shards, events):
    """Some begin before the last one ended, as after a restart."""
    queues = []
    for source, some in events.items():
        log = {str(number): hand for number, hand in enumerate(deal(random, some, 3))}
        await Positions(shards, source).begin(dict.fromkeys(log, Position(0, 0)))
        offsets, queue = dict.fromkeys(log, 0), []
        while waiting := [name for name in log if offsets[name] < len(log[name])]:
            ranges = {}
            for name in random.sample(waiting, random.randint(1, len(waiting))):
                start = max(0, offsets[name] - random.choice([0, 0, 0, 2]))
                offsets[name] = min(offsets[name] + random.choice([1, 8, 20]), len(log[name]))
                ranges[name] = range(start, offsets[name])
            queue.append(micro_batch(shards, source, log, ranges))
        queues.append(queue)
    turns = [queue for queue in queues for _ in queue]
    random.shuffle(turns)
    return [queue.pop(0) for queue in turns]
