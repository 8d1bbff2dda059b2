"""Picks the fastest method for a job on one device. The choice never depends on earlier calls."""

import functools
import math
from collections.abc import Iterable
from typing import Any

from fastkde._engine import registry
from fastkde._engine.pinning import CannotRun
from fastkde._methods.base import Choice, Context, Method, Plan
from fastkde._methods.features import Feature
from fastkde._model.jobs import Job
from fastkde._tuning.planning import NOT_WORTH_PLANNING_SECONDS

Plans = dict[Method[Any], Plan[Any]]


def choose(job: Job, features: Feature, context: Context) -> Choice:
    """`features` are all those of the job, the sum and the device."""
    methods = eligible(job, features)
    plans = _pinned_plans(job, methods, context) or _promising_plans(job, methods, context)
    if not plans:
        raise CannotRun(f"No method can serve this job, which has {features.name}.")
    seconds = _total_seconds(plans)
    ranked = sorted(seconds, key=seconds.__getitem__)
    estimates = {method.name: seconds[method] for method in ranked}
    return Choice(ranked[0], plans[ranked[0]], estimates)


def eligible(job: Job, features: Feature) -> Iterable[Method[Any]]:
    """The methods that support the features, and have not had their last turn at these points."""
    methods = _supporting(registry.METHODS, features)
    failed = job.routing.failed
    if not failed:
        return methods
    return [method for method in methods if failed.count(method.name) < method.attempts]


@functools.lru_cache(maxsize=1024)
def _supporting(methods: tuple[Method[Any], ...], features: Feature) -> list[Method[Any]]:
    return [method for method in methods if features in method.supports]


def _promising_plans(job: Job, methods: Iterable[Method[Any]], context: Context) -> Plans:
    plans: Plans = {}
    best_seconds = math.inf
    for method in methods:
        if plans and method.least_seconds(job, context) >= best_seconds:
            continue
        plan = method.plan(job, context)
        if plan is not None:
            plans[method] = plan
            best_seconds = min(_total_seconds(plans).values())
        if best_seconds < NOT_WORTH_PLANNING_SECONDS:
            break
    return plans


def _pinned_plans(job: Job, methods: Iterable[Method[Any]], context: Context) -> Plans:
    """The pinned method's plan, or that of a method that will pass the pin on.

    Empty if the job is free, as it is once the pinned method has done what it can.
    """
    name = job.routing.pinned
    if name is None:
        return {}
    has_had_a_turn = name in job.routing.failed
    candidates = [method for method in methods if method.name == name]
    if not candidates and not has_had_a_turn:
        candidates = [method for method in methods if method.delegates]
    for method in candidates:
        plan = method.plan(job, context)
        if plan is not None:
            return {method: plan}
    if has_had_a_turn:
        return {}
    supported = [method.name for method in methods]
    if name in supported:
        raise CannotRun(f"The method {name!r} has no plan for this kernel, data or tolerance.")
    raise CannotRun(f"The method {name!r} does not support this job. These do: {supported}.")


def _total_seconds(plans: Plans) -> dict[Method[Any], float]:
    """For each plan, with the cost of redoing what it leaves uncertified."""
    seconds = {}
    for method, plan in plans.items():
        seconds[method] = plan.seconds
        if plan.uncertified_share:
            seconds[method] += _redoing_seconds(plan.uncertified_share, plans.values())
    return seconds


def _redoing_seconds(share: float, plans: Iterable[Plan[Any]]) -> float:
    """For a share of the points, by the best of the plans that leave nothing over."""
    costs = [
        plan.preparing_seconds + share * (plan.seconds - plan.preparing_seconds)
        for plan in plans
        if not plan.uncertified_share
    ]
    return min(costs, default=0.0)
