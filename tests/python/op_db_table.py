"""The verdicts that PyTorch's operator samples are expected to get, and the page made from them."""

import collections
import json
from pathlib import Path

EXPECTED = Path(__file__).with_name("op_db_expected.jsonl")
PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
HEADING = "## Results"
# From best to worst. An operator has the worst verdict of its samples.
VERDICTS = ["pass", "untraceable", "refused", "not run", "wrong", "crash"]
COLUMNS = ["f32", "i64"]


def read(log):
    records = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return {(record["operator"], record["dtype"]): record for record in records}


def cell(record):
    if record is None:
        return ""
    if record["verdict"] == "not run":
        return "not run"
    if record["verdict"] == "pass":
        return f"all {record['passed']}"
    passed = f"{record['passed']} of {record['tried']}; " if record["passed"] else ""
    reason = record["reason"].replace("|", "/")
    return f"{passed}{record['verdict']}: `{reason}`"


def summary(records):
    by_operator = collections.defaultdict(list)
    for record in records:
        by_operator[record["operator"]].append(record["verdict"])
    counts = collections.Counter(max(it, key=VERDICTS.index) for it in by_operator.values())
    return {verdict: counts[verdict] for verdict in VERDICTS}


def results():
    """The page, from its heading on."""
    found = read(EXPECTED)
    lines = [HEADING, "", f"{sum(it['passed'] for it in found.values()):,} samples pass.", ""]
    lines += ["| verdict | operators |", "|---|---|"]
    lines += [f"| {verdict} | {count} |" for verdict, count in summary(found.values()).items()]
    lines += ["", f"| operator | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 1) + "|"]
    for name in sorted({name for name, _ in found}, key=lambda it: (it.lower(), it)):
        cells = [cell(found.get((name, dtype))) for dtype in COLUMNS]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def accept(records):
    """These become what is expected. Other operators keep their verdicts."""
    found = read(EXPECTED)
    for record in (it for it in records if it["dtype"] in COLUMNS):
        kept = {key: value for key, value in record.items() if key != "seconds"}
        found[record["operator"], record["dtype"]] = kept
    EXPECTED.write_text("".join(json.dumps(found[job]) + "\n" for job in sorted(found)))
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + results())
