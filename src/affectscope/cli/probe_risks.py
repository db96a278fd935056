"""`probe fit --risks`."""

import contextlib
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from affectscope.cli.console import print_json, tell, terminal, warn
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.logs import report_problems, scoring
from affectscope.cli.options import ModelOptions
from affectscope.cli.probe_options import DatasetOptions
from affectscope.core.errors import ConfigError, InputError, require_extra

if TYPE_CHECKING:
    from affectscope.probes.risks.fitting import Example

_MOST_CONVERSATIONS = 20_000


def fit_risks(
    log: Path,
    models: ModelOptions,
    rows: DatasetOptions,
    judge: JudgeOptions,
    output: Path | None,
    seed: int,
    as_json: bool,
) -> None:
    require_extra("models", "A probe", "torch", "transformers", "sklearn")
    from affectscope.activations import cache
    from affectscope.probes.risks.fitting import check_examples, fit_risks_probe
    from affectscope.probes.sources import cached_risks_path
    from affectscope.readers.registry import one_layer
    from affectscope.research.probe_page import show_risks_fit
    from affectscope.teaching.examples import left_out_line

    left_out: Counter[str] = Counter()
    examples, labeller = _examples(log, rows, judge, left_out)
    if left_out := +left_out:
        warn(left_out_line(left_out))
    check_examples(examples)
    if not output:
        cache.make_folder()
    model, layers = models.load()
    source = f"{log.name}, labelled by {labeller}"
    probe = fit_risks_probe(
        examples,
        model,
        layer=one_layer(layers),
        seed=seed,
        batch_size=models.batch_size,
        source=source,
    )
    probe.save(path := output or cached_risks_path(model))
    summary = {"model": model.name, "names": probe.names, **probe.directions.method}
    if as_json:
        print_json(summary)
    else:
        show_risks_fit(terminal(), summary)
    flags = f"--probe {path}" if output else f"--model {model.name}"
    tell(f"Wrote {path}. Use it with --reader probe {flags}")


def _examples(
    path: Path, rows: DatasetOptions, judge: JudgeOptions, left_out: Counter[str]
) -> tuple[list["Example"], str]:
    """And who labelled them."""
    from affectscope.inputs import Layout, Log
    from affectscope.inputs.records import Problems
    from affectscope.readers.registry import load_reader
    from affectscope.scored import saved_fingerprint, saved_turns
    from affectscope.teaching import probe_examples
    from affectscope.teaching.examples import LabelledLog
    from affectscope.teaching.lesson import risk_name

    layout, has_judge = Layout(text=rows.text_column), judge != JudgeOptions()
    log = LabelledLog([path], layout)
    conversations = list(islice(log, _MOST_CONVERSATIONS + 1))
    if len(conversations) > _MOST_CONVERSATIONS:
        raise InputError(f"{path} has over {_MOST_CONVERSATIONS:,} records. Give a part of it.")
    columns: dict[str, str | None] = {}
    if rows.name:
        columns[risk_name(rows.name)] = rows.label_column
    else:
        columns |= probe_examples.label_columns(conversations, rows.label_column)
    if columns:
        if has_judge:
            raise ConfigError(f"--judge has no effect here, since {path} is read for its labels.")
        report_problems(log.problems)
        return probe_examples.labelled(conversations, columns, left_out), "its own labels"
    if saved_fingerprint(path) and not has_judge:
        examples = probe_examples.as_read(saved_turns(path, problems := Problems()), left_out)
        report_problems(problems)
        return examples, "its saved scores"
    labeller = "the text reader" + " and the judge" * has_judge
    tell(f"{path} has no column that is named after a risk, so {labeller} will label it.")
    with (
        judge.behind(contextlib.nullcontext(load_reader()), None) as reader,
        scoring(Log([path], layout), reader) as turns,
    ):
        return probe_examples.as_read(turns, left_out), labeller
