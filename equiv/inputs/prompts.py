"""Reads a text file of prompts, one a line, and tokenizes them for a model."""

from collections.abc import Callable, Iterator
from pathlib import Path

from equiv.advice import Flag
from equiv.errors import EquivError
from equiv.inputs.domain import Domain
from equiv.inputs.numpy_files import require_within
from equiv.inputs.text_feeds import TextFeeds
from equiv.inputs.tokenizer import Tokenizer
from equiv.text import counted
from equiv.tolerance import Feeds


def read_prompts(
    path: Path, tokenizer_file: Path | None, domain: Domain, note: Callable[[str], None]
) -> Iterator[tuple[int, Feeds]]:
    """Each with the number of its line."""
    require_within(path.stat().st_size, domain.room.inputs, in_files=True)
    lines = map(str.strip, path.read_text(encoding="utf-8-sig").split("\n"))
    prompts = {number: line for number, line in enumerate(lines, 1) if line}
    if not prompts:
        raise EquivError("it holds no prompt")
    feeds = TextFeeds(domain)
    if tokenizer_file is None:
        raise EquivError(f"prompts need a tokenizer.json beside the model, or one named with {Flag.TOKENIZER}")
    tokenizer, cut = Tokenizer(tokenizer_file, feeds.longest), []
    for number, prompt in prompts.items():
        try:
            ids, type_ids, is_cut = tokenizer.tokens(prompt)
            cut += [number] * is_cut
            yield number, feeds.of(ids, type_ids, tokenizer.pad_id)
        except EquivError as error:
            raise EquivError(f"line {number}: {error}") from None
    if cut:
        limit = counted(feeds.longest or 0, "token")
        note(f"{path.name}: {counted(len(cut), 'prompt')} cut to the limit of {limit}, the first on line {cut[0]}")
    if generated := feeds.generated:
        note(f"{path.name}: a prompt says nothing of {', '.join(generated[:3])}, so random values were fed there")
