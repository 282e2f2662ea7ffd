"""One self-contained page about a corpus or a plan. It has no script, and loads nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.batching.base import PlanInput
from grainspeech.batching.edges import best_edges
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.views.view import View
from grainspeech.loading.batches import Batches
from grainspeech.tools.reports import drawing
from grainspeech.tools.reports.cards import loaded_cards, stored_card
from grainspeech.tools.reports.drawing import text

_SHAPE_COUNTS = (1, 2, 4, 8, 16, 32)
_ROWS, _FAULTY_ROWS, _MOST_ROWS = 8, 2, 64
_LABELS, _TALLIED = 12, 200_000
_NO_LABEL = re.compile(r"id|num_samples|duration|offset|.*(text|path)|(window|segment)_(example|start)")
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --bar: #3d7dca }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1160px; margin: 2em auto; padding: 0 1em }
h1, article { overflow-wrap: anywhere } pre { overflow-x: auto } h3, article p { margin: .3em 0; font-size: 1em }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)); gap: 1.5em 2.5em }
figure { margin: 0 } figcaption { font-weight: 600 } small { opacity: .7 }
rect, polygon { fill: var(--bar) } .edge { stroke: #e4572e; stroke-width: 1.5 }
text { font-size: 12px; fill: currentColor }
table { width: 100%; table-layout: fixed } td:last-child { width: 18%; text-align: right }
th { width: 30%; font-weight: 400; text-align: start; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
td div { height: .9em; background: var(--bar) }
.wave, img, audio { display: block; width: 100% } .wave { height: 60px } img { height: 100px }
audio { height: 32px; margin: 2px 0 } .lane small { display: block; white-space: nowrap }
.spans, .axis { position: relative; height: 18px; font-size: 11px; line-height: 18px }
.spans { margin-bottom: 2px; overflow: hidden; background: #8882 }
.spans div { position: absolute; height: 100%; overflow: hidden; white-space: nowrap; color: white;
background: var(--bar); box-shadow: inset -1px 0 #fff8 }
.axis { border-top: 1px solid; margin-bottom: 4px }
.axis span { position: absolute; border-left: 1px solid; padding-left: 2px; white-space: nowrap }
.tokens { white-space: pre-wrap } .ignored { opacity: .45 }
</style>"""


def _page(title: str, summary: Iterable[str], charts: Iterable[str], rows: dict[str, list[str]]) -> str:
    lines = text("\n".join(summary))
    sections = "".join(
        f"<h2>{text(name)}</h2><section>{''.join(cards)}</section>" for name, cards in rows.items() if cards
    )
    heading = f"<title>{text(title)}</title><h1>{text(title)}</h1>"
    return f"{_HEAD}{heading}<pre>{lines}</pre><section>{''.join(charts)}</section>{sections}"


def _charts(
    view: View,
    seconds: NDArray[np.float64],
    counts: NDArray[np.int64],
    marks: list[float] | None,
    planned: PlanInput | None = None,
) -> Iterator[str]:
    """Without `marks`, it shows where eight buckets would end. Padding is that of the `planned` lengths, if given."""
    title = f"Durations, and the ends of {'eight' if marks is None else 'the'} buckets"
    ticks, firsts = np.unique(np.ceil(seconds * 1000).astype(np.int64), return_index=True)
    tally = np.add.reduceat(counts, firsts)
    lengths, tally = (planned.lengths, planned.counts) if planned else (ticks, tally)
    paddings = []
    for count in _SHAPE_COUNTS:
        edges = lengths[best_edges(lengths, tally, count)]
        padding = 1 - int(lengths @ tally) / int(edges[np.searchsorted(edges, lengths)] @ tally)
        paddings.append((f"{count} shape{'s' if count > 1 else ''}", padding, f"{padding:.1%}"))
        marks = (edges / 1000).tolist() if marks is None and count == 8 else marks
    if len(ticks) > 1:
        heights, edges = np.histogram(seconds, 50, (0, max([seconds[-1], *(marks or ())])), weights=counts)
        yield drawing.bars(title, "seconds", edges, heights, f"{heights.max():,}", marks or ())
        yield drawing.shares("The least padding for each number of shapes, without filler rows", paddings)
    sample = np.linspace(0, len(view) - 1, min(len(view), _TALLIED), dtype=np.int64)
    for name, field in view.columns.items():
        if not field.type.num_fields and not _NO_LABEL.fullmatch(name):
            values = Counter(view.column(name, sample).to_pylist())
            if len(values) > 1 and (len(values) <= len(sample) / 2 or name in ("label", "speaker")):
                title = f"{name}: {len(values):,} values" + (
                    f" in {len(sample):,} examples" if len(sample) < len(view) else ""
                )
                yield drawing.shares(
                    title, [(value, count, f"{count:,}") for value, count in values.most_common(_LABELS)]
                )


def corpus_page(title: str, summary: Iterable[str], corpus: Corpus, faults: dict[str, Any]) -> str:
    view = view_of(corpus)
    damaged = faults["damaged"]["indices"]
    spread = view.order.at_ranks(np.unique(np.linspace(0, len(view) - 1, _ROWS, dtype=np.int64))).tolist()
    shown = {kind.replace("_", " ").capitalize(): fault["indices"][:_FAULTY_ROWS] for kind, fault in faults.items()}
    shown = {"From the shortest to the longest": spread} | shown
    rows = {
        name: [stored_card(view, index) for index in indices if index not in damaged] for name, indices in shown.items()
    }
    return _page(
        title,
        summary,
        _charts(view, view.order.lengths["frames"] / view.order.lengths["rate"], view.order.lengths["count"], None),
        rows,
    )


def plan_page(title: str, summary: Iterable[str], batches: Batches, step: int | None) -> str:
    examples, plan, view = batches.examples, batches.plan, batches.view
    seconds = examples.lengths / examples.sample_rate
    counts = examples.counts
    marks = list[float]()
    if examples.unit != "seconds":
        seconds = np.maximum.accumulate(view.order.seconds)
        counts = view.order.lengths["count"]
    elif plan.is_static:
        marks = sorted({shape.length / examples.sample_rate for shape in plan.steps_by_shape})
    if step is None:
        steps = range(min(plan.steps, _ROWS // 2))
        rows = {
            "Rows as the model gets them": [
                card for number in steps for card in loaded_cards(batches, number, _ROWS // len(steps))
            ]
        }
    else:
        rows = {f"Step {step:,}, as the model gets it": loaded_cards(batches, step, _MOST_ROWS)}
    return _page(title, summary, _charts(view, seconds, counts, marks, examples), rows)
