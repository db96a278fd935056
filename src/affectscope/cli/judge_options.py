"""The flags that put a judge behind the reader."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import tell
from affectscope.cli.options import flag
from affectscope.core.errors import ConfigError
from affectscope.core.reading import Reader

if TYPE_CHECKING:
    from affectscope.core.privacy import Privacy
    from affectscope.policy import PolicySource
    from affectscope.readers.judge.client import Judge

_judge = functools.partial(flag, "Judge")


@dataclasses.dataclass
class LiveJudgeOptions:
    """For a command that judges replies as they are written, and so cannot count them first."""

    judge: Annotated[
        str | None,
        _judge(
            "--judge",
            "URL",
            "Send replies to a judge at this OpenAI-compatible endpoint. Put its key in "
            "AFFECTSCOPE_JUDGE_KEY.",
        ),
    ] = None
    judge_model: Annotated[
        str | None, _judge("--judge-model", "NAME", "The model that judges.")
    ] = None
    judge_mask: Annotated[
        bool,
        _judge(
            "--judge-mask",
            None,
            "Hide e-mail addresses, phones and cards from the judge. --mask does so too.",
        ),
    ] = False
    judge_max_calls: Annotated[
        int | None,
        _judge("--judge-max-calls", "N", "Make at most this many calls, retries included.", min=0),
    ] = None
    judge_concurrency: Annotated[
        int | None,
        _judge(
            "--judge-concurrency",
            "N",
            "Make this many calls at once. The default is 4, and 32 for serve.",
            min=1,
            max=100,
        ),
    ] = None
    judge_timeout: Annotated[
        float | None,
        _judge("--judge-timeout", "SECONDS", "Wait this long for an answer. The default is 120."),
    ] = None
    judge_repeats: Annotated[
        int | None,
        _judge(
            "--judge-repeats",
            "N",
            "Ask this many times, take the middle answer, and show the agreement.",
            min=1,
            max=15,
        ),
    ] = None
    judge_context: Annotated[
        int | None,
        _judge(
            "--judge-context",
            "TOKENS",
            "Keep each request under this size. The default is 16,000.",
            min=1,
        ),
    ] = None
    judge_max_tokens: Annotated[
        int | None,
        _judge(
            "--judge-max-tokens",
            "TOKENS",
            "Leave this much room for reasoning and the answer. The default is 4,096.",
            min=1,
        ),
    ] = None

    def load(self, privacy: "Privacy | None" = None, *, live: bool = False) -> "Judge | None":
        given = {
            name.removeprefix("judge_"): value
            for name, value in dataclasses.asdict(self).items()
            if value is not None and value is not False
        }
        if self.judge is None:
            if given:
                name = next(iter(given)).replace("_", "-")
                raise ConfigError(f"--judge-{name} has no effect here. Add --judge URL.")
            return None
        from affectscope.core.privacy import KEEP_ALL
        from affectscope.readers.judge.client import Judge

        given.pop("dry_run", None)
        url, model, privacy = given.pop("judge"), given.pop("model", ""), privacy or KEEP_ALL
        if given.pop("mask", False):
            privacy = dataclasses.replace(privacy, mask=True)
        return Judge(url, model, privacy=privacy, live=live, **given)


@dataclasses.dataclass
class JudgeOptions(LiveJudgeOptions):
    judge_dry_run: Annotated[
        bool,
        _judge("--judge-dry-run", None, "Say how many calls and tokens it would take, and stop."),
    ] = False

    def end_dry_run(self) -> None:
        """Where the reader was given nothing to read, and so has not ended it."""
        if self.judge_dry_run:
            tell("Dry run. Nothing is left for the judge to read.")
            raise typer.Exit

    @contextlib.contextmanager
    def behind(
        self,
        loading: contextlib.AbstractContextManager[Reader],
        policy: "PolicySource",
        privacy: "Privacy | None" = None,
    ) -> Iterator[Reader]:
        """The reader with the judge behind it. A dry run ends the command once it has counted."""
        from affectscope.readers.registry import with_judge

        judge = self.load(privacy)
        with loading as local:
            if judge is None:
                yield with_judge(local, None, policy)
                return
            from affectscope.readers.judge.reader import DryRun, JudgeReader

            try:
                yield JudgeReader(local, judge, policy, tell=tell, dry_run=self.judge_dry_run)
            except DryRun:
                raise typer.Exit from None
