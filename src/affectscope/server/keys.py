"""Bearer keys. The file holds only their hashes."""

import hashlib
import json
import re
import secrets
import warnings
from datetime import UTC, datetime
from pathlib import Path

from affectscope.core.errors import AffectscopeError, AffectscopeWarning, ConfigError
from affectscope.core.files import replacing
from affectscope.core.labels import fold_label
from affectscope.core.settings import Section, check_version, read_json, validated

FORMAT_VERSION = 1
_TENANT = re.compile(r"\w[\w.@ -]{0,63}(?<! )")


class Key(Section):
    id: str
    tenant: str | None  # None for an operator
    sha256: str  # a key is 256 random bits, so it needs no salt or slow hash
    created: str


class _KeyFile(Section):
    version: int = FORMAT_VERSION
    keys: list[Key]


def read_keys(path: Path) -> list[Key]:
    if not path.exists():
        raise ConfigError(f"There is no {path}. Make it with: affectscope keys add TENANT")
    saved = read_json(path)
    check_version(saved, FORMAT_VERSION, path, "Give a file from `affectscope keys add`.")
    return validated(_KeyFile, saved, path).keys


def add_key(path: Path, tenant: str | None) -> str:
    """The new key, which is kept nowhere."""
    if tenant is not None and not _TENANT.fullmatch(tenant):
        raise ConfigError("A tenant's name is 1 to 64 letters, digits, inner spaces or any of _.@-")
    keys = read_keys(path) if path.exists() else []
    spellings = {key.tenant for key in keys if key.tenant and key.tenant != tenant}
    if same := next((one for one in spellings if fold_label(one) == fold_label(tenant)), None):
        raise ConfigError(
            f"'{tenant}' would be the same tenant as '{same}' in {path}, since case is ignored. "
            f"Write '{same}' for another key of theirs, or choose another name."
        )
    secret = f"afs_{secrets.token_urlsafe(32)}"
    digest, now = _hashed(secret), datetime.now(UTC).isoformat(timespec="seconds")
    key = Key(id=digest[:8], tenant=tenant, sha256=digest, created=now)
    _write(path, [*keys, key])
    return secret


def revoke_key(path: Path, key_id: str) -> None:
    keys = read_keys(path)
    if all(key.id != key_id for key in keys):
        raise ConfigError(f"{path} has no key '{key_id}'. See the ids with: affectscope keys list")
    _write(path, [key for key in keys if key.id != key_id])


def _write(path: Path, keys: list[Key]) -> None:
    with replacing(path) as target:
        target.touch(0o600)
        target.write_text(json.dumps(_KeyFile(keys=keys).model_dump(), indent=2) + "\n")


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _usable_keys(path: Path) -> dict[str, Key]:
    """By hash. Two spellings may be two customers, who must not see each other's conversations."""
    keys = read_keys(path)
    first: dict[str, Key] = {}
    for key in keys:
        if key.tenant is None:
            continue
        if not (name := fold_label(key.tenant)):
            raise ConfigError(f"{path}: key {key.id} has a blank tenant. Revoke it.")
        if (other := first.setdefault(name, key)).tenant != key.tenant:
            raise ConfigError(
                f"{path}: the tenants '{other.tenant}' (key {other.id}) and '{key.tenant}' "
                f"(key {key.id}) would merge, since case and outer spaces are ignored. If they are "
                "one customer, spell them alike in the file. If not, rename one."
            )
    return {key.sha256: key for key in keys}


class Keyring:
    """Follows the file as it changes. Losing or spoiling it locks the server, never opens it."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._stamp = self._stamp_now()
        self.required = self._stamp is not None
        self.keys = _usable_keys(path) if path and self.required else {}

    def refresh(self) -> None:
        if self._path is None or (stamp := self._stamp_now()) == self._stamp:
            return
        self._stamp, self.required, self.keys = stamp, True, {}
        try:
            self.keys = _usable_keys(self._path)
        except AffectscopeError as error:
            warnings.warn(f"Every key is refused. {error}", AffectscopeWarning, stacklevel=1)

    def find(self, secret: str) -> Key | None:
        return self.keys.get(_hashed(secret))

    def _stamp_now(self) -> tuple[int, int, int] | None:
        try:
            found = self._path.stat() if self._path else None
        except OSError:
            return None
        return (found.st_ino, found.st_mtime_ns, found.st_size) if found else None
