"""What a conversion to fewer bits loses, in words."""

import math
from collections.abc import Iterator, Sequence

from equiv.text import counted
from equiv.verdict import Layer, Quality, Result

_MAX_OUTPUTS_SHOWN, _MAX_LAYERS_SHOWN, _MAX_KEPT_SHOWN = 4, 3, 24
_MOST_RATIO = 1000  # a larger one says only that the layer declares next to no loss


def loss_lines(result: Result) -> Iterator[str]:
    yield from _quality_lines(result)
    if layers := result.layers:
        shown = layers[:_MAX_LAYERS_SHOWN]
        which = f"the worst {len(shown)} of {len(layers):,} layers" if layers[len(shown) :] else "each layer"
        yield f"{which}:"
        yield from (f"  {layer_text(layer)}" for layer in shown)
        lossiest = min(layers, key=lambda layer: math.inf if layer.sqnr is None else layer.sqnr)
        yield from [f"the largest loss is at {layer_text(lossiest)}"] * (lossiest not in shown)
        yield from filter(None, [clipping_text(layers)])
    yield from kept_lines(result.kept)


def worst_quality(result: Result) -> str:
    """Of its worst output, on one line."""
    for name, quality in ranked_outputs(result)[:1]:
        texts = {label: f"{label} {text}" for label, text in figures(quality).items() if text}
        main = [text for label, text in texts.items() if label not in ("largest gap", "KL")]
        return f"{name}: {', '.join(main or texts.values())}"
    return ""


def kept_lines(kept: Sequence[str]) -> list[str]:
    rest = len(kept[_MAX_KEPT_SHOWN:])
    names = ", ".join(kept[:_MAX_KEPT_SHOWN]) + f" and {rest:,} more; --json lists them all" * bool(rest)
    return [f"kept {counted(len(kept), 'node')} in float32: {names}"] if kept else []


def ranked_outputs(result: Result) -> list[tuple[str, Quality]]:
    """The worst first, but after the worst logits, which a decoder's caches must not crowd out."""

    def sqnr(quality: Quality) -> float:
        return quality.sqnr if quality.sqnr is not None else math.inf if quality.max_abs == 0 else -math.inf

    outputs = sorted((result.quality or {}).items(), key=lambda item: sqnr(item[1]))
    logits = next((name for name, quality in outputs if quality.top1 is not None), None)
    return sorted(outputs, key=lambda item: item[0] != logits)


def source_text(result: Result) -> str:
    if result.quality_from == "generated":
        return "on generated inputs (real ones, under --inputs, give figures that mean more)"
    return "on the samples" if result.quality_from else "on the inputs tried"


def figures(quality: Quality) -> dict[str, str]:
    """By label. One that is not finite, or does not apply, is empty."""
    return {
        "cosine": "" if quality.cosine is None else _near_one(quality.cosine),
        "SQNR": "" if quality.sqnr is None else f"{quality.sqnr:.1f} dB",
        "largest gap": "not finite" if quality.max_abs is None else f"{quality.max_abs:.3g}",
        "top-1 agreement": "" if quality.top1 is None else _percent(quality.top1),
        "KL": "" if quality.kl is None else f"{quality.kl:.2g}",
    }


def columns(outputs: Sequence[tuple[str, Quality]]) -> list[str]:
    """The labels of the figures that any of these outputs has."""
    rows = [figures(quality) for _, quality in outputs]
    return [label for label in rows[0] if any(row[label] for row in rows)]


def layer_text(layer: Layer) -> str:
    loss = sqnr_text(layer) if layer.sqnr is None else f"SQNR {sqnr_text(layer)}"
    share = f", {ratio_text(layer)} times its declared loss" if layer.sqnr is not None else ""
    return f"{layer.tensor}: {loss}{share}" + f"  [{layer.pattern}]" * bool(layer.pattern)


def is_fault(layer: Layer) -> bool:
    return layer.ratio > 1


def sqnr_text(layer: Layer) -> str:
    return f"{layer.sqnr:.1f} dB" if layer.sqnr is not None else "overflows" if is_fault(layer) else "no loss"


def ratio_text(layer: Layer) -> str:
    if layer.sqnr is None:
        return ""
    return f"{layer.ratio:.3g}" if layer.ratio < _MOST_RATIO else f"over {_MOST_RATIO:,}"


def clipped_text(layer: Layer) -> str:
    return f"{100 * layer.clipped:.3g}%" if layer.clipped else ""


def clipping_text(layers: Sequence[Layer]) -> str:
    clipped = [layer for layer in layers if layer.clipped]
    if not clipped:
        return ""
    most = max(clipped, key=lambda layer: layer.clipped)
    where = f"{len(clipped):,} of {counted(len(layers), 'layer')}"
    return f"activations were clipped in {where}: up to {clipped_text(most)}, at {most.tensor}"


def _quality_lines(result: Result) -> Iterator[str]:
    outputs = ranked_outputs(result)
    shown = outputs[:_MAX_OUTPUTS_SHOWN]
    if outputs:
        yield f"quality {source_text(result)}:"
    for name, quality in shown:
        yield f"  {name}: " + ", ".join(f"{label} {text}" for label, text in figures(quality).items() if text)
    if more := len(outputs) - len(shown):
        yield f"  ... and {counted(more, 'more output')}; --json lists them all"


def _near_one(value: float) -> str:
    """With four decimals, or enough for two digits of what it falls short of 1."""
    return "1" if value >= 1 else f"{value:.{max(4, 1 - math.floor(math.log10(1 - value)))}f}"


def _percent(share: float) -> str:
    """Only a whole share reads as 100%."""
    return "100%" if share >= 1 else f"{100 * share:.{max(1, -math.floor(math.log10(100 * (1 - share))))}f}%"
