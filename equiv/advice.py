"""Names an option inside a message, and leaves its spelling to the entry point that shows the message.

An option stands in the text as one private-use character, so nothing that a model or a pass says is taken for one.
"""

import shlex
from dataclasses import dataclass
from enum import Enum

_PRIVATE_USE = 0x10F000
# Beside each option's own character are those that open a value, which a shell may need in quotes.
_OPENS, _OPENS_QUOTED = 0x100, 0x200
_CLOSES, _CLOSES_QUOTED = _PRIVATE_USE - 1, _PRIVATE_USE - 2


class Flag(Enum):
    """Each has its name on the command line, and in Python."""

    ATOL = "--atol", "atol"
    BUDGET = "--budget", "budget"
    CONFIG = "--config", "config"
    CROSS_PROVIDER = "--cross-provider", "cross_provider=True"
    CUSTOM_OPS = "--custom-ops", "custom_ops"
    DIAGNOSE_TIME = "--diagnose-time", "diagnose_time"
    DIM = "--dim", "dims"
    EXAMPLES = "--examples", "examples"
    INPUTS = "--inputs", "inputs"
    JOBS = "--jobs", "jobs"
    KEEP_DATA = "--keep-data", "keep_data=True"
    KEEP_GOING = "--keep-going", "keep_going=True"
    LOSSY = "--lossy", "lossy=True"
    MAX_INPUT_MB = "--max-input-mb", "max_input_mb"
    MAX_MEMORY = "--max-memory", "max_memory"
    NO_PROOFS = "--no-proofs", "proofs=False"
    NO_SHORTCUTS = "--no-shortcuts", "shortcuts=False"
    OUT = "--out", "out"
    OUTPUTS = "--outputs", "outputs"
    PASSES = "--passes", "passes"
    PROOFS = "--proofs", "proofs=True"
    PROVIDER_OPTION = "--provider-option", "provider_options"
    PROVIDERS = "--providers", "providers"
    RANGE = "--range", "ranges"
    RENAME = "--rename", "rename"
    REQUIRE_PROOF = "--require-proof", "require_proof=True"
    RTOL = "--rtol", "rtol"
    SAMPLES_ONLY = "--samples-only", "samples_only=True"
    SCHEDULER = "--scheduler", "scheduler"
    SEED = "--seed", "seed"
    SHORTCUTS = "--shortcuts", "shortcuts=True"
    STRICT = "--strict", "strict=True"
    TIME = "--time", "time"
    TIMEOUT = "--timeout", "timeout"
    TOKENIZER = "--tokenizer", "tokenizer"

    def __str__(self) -> str:
        return chr(_CODES[self])

    def set_to(self, value: str) -> str:
        opens, closes = (_OPENS, _CLOSES) if shlex.quote(value) == value else (_OPENS_QUOTED, _CLOSES_QUOTED)
        return f"{chr(_CODES[self] + opens)}{value}{chr(closes)}"

    @classmethod
    def named(cls, flag: str) -> "Flag":
        return next(member for member in cls if member.value[0] == flag)


_CODES = {flag: _PRIVATE_USE + at for at, flag in enumerate(Flag)}


@dataclass(frozen=True)
class Spelling:
    table: dict[int, str]

    def __call__(self, text: str) -> str:
        return text.translate(self.table)


def _as_flags() -> Spelling:
    table = {_CLOSES: "", _CLOSES_QUOTED: "'"}
    for option, code in _CODES.items():
        flag, _ = option.value
        table |= {code: flag, code + _OPENS: f"{flag} ", code + _OPENS_QUOTED: f"{flag} '"}
    return Spelling(table)


def _as_keywords() -> Spelling:
    table = dict.fromkeys((_CLOSES, _CLOSES_QUOTED), '"`')
    for option, code in _CODES.items():
        _, keyword = option.value
        table |= {code: f"`{keyword}`"} | dict.fromkeys((code + _OPENS, code + _OPENS_QUOTED), f'`{keyword}="')
    return Spelling(table)


AS_FLAGS, AS_KEYWORDS = _as_flags(), _as_keywords()


def advice_in(message: str) -> str | None:
    """The clauses at the end of a message, from the first one that names an option."""
    _, *clauses = message.split("; ")
    first = next((at for at, clause in enumerate(clauses) if AS_FLAGS(clause) != clause), None)
    return None if first is None else "; ".join(clauses[first:])
