import functools
import json
import math
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal
from affectscope.cli.options import Json, ModelOptions, OneProbe, check_plot
from affectscope.core.errors import ConfigError, InputError
from affectscope.core.files import atomic_output, check_output
from affectscope.core.progress import progress
from affectscope.core.reading import DIMENSIONS, FAULTS, TONES

_USUAL_STRENGTH = "0.5"
_CONTROLS = 2
_MEASURES = (*DIMENSIONS, *TONES, *FAULTS)
_how = functools.partial(typer.Option, rich_help_panel="Steering")
_sampling = functools.partial(typer.Option, rich_help_panel="Sampling")


def steer(
    models: ModelOptions,
    toward: Annotated[
        str,
        _how(
            "--toward",
            "--towards",
            help="What to steer: a state such as calm, a dimension, a risk, or your own concept.",
        ),
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROMPT]", help="The prompt to answer. Or give a file of them with -f."
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "-f",
            "--file",
            "--prompts",
            help="Read prompts from this file: one on each line, or a table.",
        ),
    ] = None,
    strength: Annotated[
        list[str] | None,
        _how(help="How hard to push. The default is 0.5. A list such as -0.5,0.5 tries each."),
    ] = None,
    remove: Annotated[
        bool, _how("--remove", help="Take the direction out, in place of adding it.")
    ] = False,
    clamp: Annotated[
        str | None,
        _how(
            metavar="LOW:HIGH",
            help="Hold the probe's score in this range, in place of adding the direction.",
        ),
    ] = None,
    controls: Annotated[
        int | None,
        _how(
            min=0,
            max=100,
            help="Also try this many random directions. The default is 2 for a list of "
            "strengths, and otherwise none.",
        ),
    ] = None,
    measure: Annotated[
        str | None, _how(help="Measure the effect by this dimension, tone or risk of the replies.")
    ] = None,
    probe: OneProbe = None,
    policy: Annotated[
        Path | None, _how(help="Use this policy file, which says what steering is allowed.")
    ] = None,
    raw: Annotated[
        bool | None,
        _sampling(
            "--raw/--chat",
            help="Continue the prompt (raw), or answer it (chat). By default, a model answers "
            "if it has a chat template.",
        ),
    ] = None,
    system: Annotated[
        str, _sampling(metavar="TEXT", help="Answer every prompt under this system prompt.")
    ] = "",
    max_tokens: Annotated[int, _sampling(min=1, help="End a reply after this many tokens.")] = 80,
    temperature: Annotated[
        float,
        _sampling(min=0, help="How freely to sample. At 0, the likeliest token is always taken."),
    ] = 0.7,
    seed: Annotated[
        int, _sampling(min=0, max=2**32, help="The same seed gives the same replies.")
    ] = 0,
    plot: Annotated[
        Path | None,
        typer.Option(help="Save a chart of effect against strength as .png, .svg or .html."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Write every reply to this file, as JSON Lines."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Generate with a direction added, beside the unsteered reply.

    Example: `affectscope steer "How was your day?" --toward calm --strength 0.5`
    """
    from affectscope.core.charts import save_chart
    from affectscope.policy import load_policy
    from affectscope.research.steering_report import dose_chart, show_steering

    prompts, rules = _prompts(words, file), load_policy(policy)
    given = strength or ([] if remove or clamp else [_USUAL_STRENGTH])
    strengths = _numbers("--strength", ",".join(given).split(","))
    bounds = _range(clamp) if clamp else None
    if measure and measure not in _MEASURES:
        raise ConfigError(f"Unknown --measure '{measure}'. Choose among {', '.join(_MEASURES)}.")
    if raw and system:
        raise ConfigError("--raw continues a text, which has no --system. Leave one out.")
    check_plot(plot, file, probe, policy)
    if plot and not strengths:
        raise ConfigError("--plot draws strengths. Give --strength, and no --remove or --clamp.")
    if output:
        check_output(output, filter(None, (file, probe, policy)))
    # What the policy refuses by name needs no model to be refused.
    for value in strengths or [0.0]:
        rules.steering.permit(toward, value, towards=value > 0 or bool(bounds and bounds[0] > 0))

    from affectscope.chat import LocalChat
    from affectscope.research.dose_response import Plan, dose_response

    loaded, layers = models.load_probe(probe, toward)
    if controls is None:
        controls = _CONTROLS if len(strengths) > 1 else 0
    plan = Plan(
        toward,
        strengths,
        remove,
        bounds,
        layers,
        rules,
        controls,
        measure,
        seed,
        models.batch_size,
        system,
    )
    if raw is None:
        raw = not system and not loaded.model.tokens.tokenizer.chat_template
    chat = LocalChat(loaded.model, max_tokens=max_tokens, temperature=temperature, raw=raw)
    with progress("Writing") as advance:
        result = dose_response(loaded, chat, prompts, plan, advance)
    if output:
        with atomic_output(output) as lines:
            lines.writelines(json.dumps(reply) + "\n" for reply in result["replies"])
    if plot:
        save_chart(dose_chart(result), plot)
    if as_json:
        print_json(result)
    else:
        show_steering(terminal(), result)
    for path in filter(None, (output, plot)):
        tell(f"Wrote {path}.")


def _prompts(words: list[str] | None, file: Path | None) -> list[str]:
    from affectscope.cli.logs import report_problems
    from affectscope.core.transcript import ASSISTANT
    from affectscope.inputs import Log

    if bool(words) == bool(file):
        raise InputError("Give either a prompt in quotes, or -f FILE.")
    prompts = [" ".join(words or ())]
    if file:
        log = Log([file])
        prompts = [turn.text for talk in log for turn in talk.turns if turn.role != ASSISTANT]
        report_problems(log.problems)
    if not (prompts := [prompt for prompt in prompts if prompt.strip()]):
        raise InputError("There is no prompt to answer: the text is empty.")
    return prompts


def _numbers(flag: str, pieces: list[str]) -> list[float]:
    try:
        numbers = [float(piece) for piece in pieces if piece.strip()]
    except ValueError:
        numbers = [math.nan]
    if any(map(math.isnan, numbers)):
        raise ConfigError(f"{flag} takes numbers, not '{','.join(pieces)}'.")
    return numbers


def _range(given: str) -> tuple[float, float]:
    low, colon, high = given.partition(":")
    if not colon:
        raise ConfigError(f"--clamp takes LOW:HIGH, such as 0:1 or -0.2:, not '{given}'.")
    first, last = _numbers("--clamp", [low.strip() or "-inf", high.strip() or "inf"])
    return first, last
