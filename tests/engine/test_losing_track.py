"""Whatever the engine loses track of, PyTorch's error and its line reach the verdict.

Each seeded random program that PyTorch fails is recorded, and the recording is then spoiled at a random point.
"""

import json
import os
import random
from collections import Counter

import program_generator as generator
from support import oracle
from support.archives import events_of, rewritten

PROGRAMS = 300 if os.environ.get("RETROGRADE_FULL") else 15
BLOCKS = {"function", "checkpoint", "backward", "function_backward", "recompute", "hook"}
CALLBACKS = {"function_backward", "recompute", "hook"}


def end_of_block(events, start):
    depth = 0
    for position in range(start, len(events)):
        depth += (events[position]["e"] in BLOCKS) - (events[position]["e"] == "end")
        if depth == 0:
            return position
    raise AssertionError("the block has no end")


def lose_event(events, position):
    del events[position]


def lose_block(events, position):
    del events[position : end_of_block(events, position) + 1]


def mistake_op(events, position):
    event = events[position]
    event["op"], event["args"] = "tanh_" if "writes" in event else "exp", event["args"][:1]


def forget_node(events, position):
    event = events[position]
    event["op"], event["nodes"] = "unheard_of", []


def kill_operand(events, position):
    """The engine is left without a tensor that the file goes on using."""
    for output in events[position]["outputs"]:
        output["tensor"] += 1_000_000


def is_op(event):
    return event["e"] == "op" and bool(event["outputs"]) and all(event["outputs"])


SPOILERS = [
    (lose_event, lambda event: event["e"] not in BLOCKS | {"end", "cut", "deaths"}),
    (lose_block, lambda event: event["e"] in CALLBACKS),
    (lose_block, lambda event: event["e"] in BLOCKS - CALLBACKS),
    (mistake_op, is_op),
    (forget_node, is_op),
    (kill_operand, is_op),
]


def spoiled_copies(recording, choice, folder):
    for spoil, applies in SPOILERS:
        events = events_of(recording)
        if positions := [position for position, event in enumerate(events) if applies(event)]:
            position = choice.choice(positions)
            spoil(events, position)
            text = "".join(json.dumps(event) + "\n" for event in events)
            path = rewritten(folder / "spoiled.rgz", "events.jsonl", lambda _, text=text: text, recording)
            yield f"{spoil.__name__} at line {position + 1}", path


def failing_programs():
    seed = found = 0
    while found < PROGRAMS:
        source = generator.generate(seed)
        if (expected := oracle.run(source)).kind:
            found += 1
            yield seed, source, expected
        seed += 1


def test_the_error_and_its_line_survive_the_loss_of_any_event(run_retrograde, recording_of, tmp_path):
    faults, gaps = [], Counter()
    for seed, source, expected in failing_programs():
        script = tmp_path / f"seed_{seed}.py"
        script.write_text(source)
        recording = recording_of(script, status=1)
        for how, path in spoiled_copies(recording, random.Random(seed), tmp_path):
            result = run_retrograde("check", "--json", path)
            if result.returncode != 1:
                faults.append(f"seed {seed}, {how}: status {result.returncode} {result.stderr}")
                continue
            report = json.loads(result.stdout)
            errors = [(f["kind"], f["raised_at"]["line"]) for f in report["findings"] if f["severity"] == "error"]
            if errors[:1] != [(expected.kind, expected.line)]:
                faults.append(f"seed {seed}, {how}: {errors}, not {expected.kind} at line {expected.line}")
            if not report["replay"]["agrees"] and report["coverage"]["complete"]:
                faults.append(f"seed {seed}, {how}: the replay differs, and no gap says so")
            gaps[report["coverage"]["complete"]] += 1

    assert not faults, "\n".join(faults)
    assert gaps[False] >= gaps.total() / 2, "most of the damage must be of a kind that the engine notices"
