"""Mistakes that a user can mend. Each message is one line with the cause and the fix."""

import importlib.util


class AffectscopeError(Exception):
    """The base of every error that the command line prints as one line, with exit 2."""


class InputError(AffectscopeError):
    """A text or a file cannot be read."""


class OutputError(AffectscopeError):
    """A result cannot be written where it was asked for."""


class ConfigError(AffectscopeError):
    """A setting, a rules file or a model is wrong."""


class PolicyError(AffectscopeError):
    """The policy forbids what was asked for."""


class WorkerError(AffectscopeError):
    """A worker process or a cluster failed, and trying again did not help."""


class MissingExtraError(AffectscopeError):
    """The job needs packages that the base install leaves out."""


class AffectscopeWarning(UserWarning):
    """The job goes on, but not quite as it was asked for."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra. "
            f'In the affectscope checkout, run: pip install ".[{extra}]"'
        )
