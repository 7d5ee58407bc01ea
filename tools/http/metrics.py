"""`/metrics`, in Prometheus's text format."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, islice
from typing import TypeVar

import trio
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.client.brokers import answer_to
from logbroker.client.errors import LogbrokerError
from logbroker.tools.http.backend import Backend
from logbroker.tools.http.gateway import backend_of
from logbroker.tools.http.metric_table import METRICS, Metric, Scrape, Series
from logbroker.wire.figures import LATENCY_BOUNDS_S, Latencies, MeasureBroker
from logbroker.wire.lag_calls import Lag, MeasureLag
from logbroker.wire.own import OwnCall

logger = logging.getLogger(__name__)
T = TypeVar("T")

LAG_PATIENCE_S = 6
"""Prometheus gives a scrape 10 s."""
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SERIES_AT_ONCE = 100
_PROCESS = ProcessCollector(registry=None)


async def metrics(request: Request) -> Response:
    backend = backend_of(request)
    broker = await _ask_this_broker(backend, MeasureBroker())
    lag = await _measure_lag(backend)
    process = {sample.name: sample.value for family in _PROCESS.collect() for sample in family.samples}
    pieces = []
    for piece in exposition(Scrape(broker, process, lag, backend.certificate_expires_s())):
        pieces.append(piece)
        await trio.lowlevel.checkpoint()  # This is the broker's own event loop.
    return Response(b"".join(pieces), headers={"content-type": _CONTENT_TYPE})


async def _ask_this_broker(backend: Backend, call: OwnCall[T]) -> T:
    return await answer_to(call, partial(backend.cluster.call, backend.address))


async def _measure_lag(backend: Backend) -> list[Lag] | None:
    cause = f"it took over {LAG_PATIENCE_S} s"
    with trio.move_on_after(LAG_PATIENCE_S):
        try:
            return await _ask_this_broker(backend, MeasureLag())
        except LogbrokerError as error:
            cause = str(error)
    logger.warning("a scrape has no lag: %s", cause)
    return None


def exposition(scrape: Scrape) -> Iterator[bytes]:
    """In pieces, each quick to make."""
    for metric in METRICS:
        series, has_begun = iter(metric.read(scrape)), False
        while some := list(islice(series, _SERIES_AT_ONCE)):
            text = generate_latest(_Piece(metric, some))
            yield text.split(b"\n", 2)[2] if has_begun else text  # HELP and TYPE come only once.
            has_begun = True


class _Piece(Collector):
    def __init__(self, metric: Metric, series: list[Series]) -> None:
        self._metric = metric
        self._series = series

    def collect(self) -> Iterable[Family]:
        name = self._metric.name
        family = Family(name.removesuffix("_total"), self._metric.meaning, self._metric.kind)
        for values, value in self._series:
            labels = dict(zip(self._metric.labels, values, strict=True))
            if isinstance(value, Latencies):
                for bound, count in zip((*LATENCY_BOUNDS_S, "+Inf"), accumulate(value.counts), strict=True):
                    family.add_sample(f"{name}_bucket", labels | {"le": str(bound)}, count)
                family.add_sample(f"{name}_count", labels, sum(value.counts))
                family.add_sample(f"{name}_sum", labels, value.sum_s)
            elif value is not None:
                family.add_sample(name, labels, value)
        return [family]


ROUTES = [Route("/metrics", metrics)]
