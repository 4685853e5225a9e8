"""Fits L2-penalised logistic or ridge regression on standardised features, to convergence.

A penalty is scikit-learn's C: a fit minimises C times the summed loss plus half the squared norm of
the weights, and leaves the bias free. As there, two classes share one row of weights. For numbers
the loss is half the squared error, which makes it `Ridge(alpha=1 / C)`. In a multi-label task each
label is a problem of two classes, and all of them share the features and the products with them.

The features are rotated to their principal axes. That changes neither the loss nor the penalty, but
makes the Hessian nearly diagonal, so that L-BFGS needs few steps.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerprobe.core.devices import free_memory
from layerprobe.core.kernels import LinearMap, packed_linear
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.checkpoints import Arrays
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Objective
from layerprobe.probes.lbfgs import HISTORY, Evaluation, minimise
from layerprobe.probes.linear import VALUES_AT_ONCE, in_pieces, linear_probe
from layerprobe.probes.one_vs_rest import constant_logits, varying_labels
from layerprobe.probes.probe import FitRequest, ProblemSize

if TYPE_CHECKING:
    from torch import Tensor

_MEMORY_SHARE = 0.6  # of what is free beside the vectors
_MOST_AXES = 4096  # beyond this the decomposition takes longer than the steps that it saves
_COPIES_OF_THE_WEIGHTS = 2 * HISTORY + 16
_CPU_BATCH_BYTES = 32 << 20  # a CPU gains from a batch only while that stays in its cache
_CPU_LOGITS_AT_ONCE, _GPU_LOGITS_AT_ONCE = 1 << 19, 1 << 24
_STEPS_OF_ALL_PENALTIES = 300  # about how many products with the weights one spec takes
_FEWEST_ROWS = 512  # in a block, if there are as many
_PACKED_PRODUCT = 1 << 23
"""The multiplications in one product from which a CPU packs the features for oneDNN."""
_FULL_PRODUCT = 1 << 17
"""Likewise, from which a CPU does better to take many classes' penalties one after another."""


def least_bytes(size: ProblemSize) -> int:
    """Return the memory of a fit that streams its features, and takes one penalty at a time."""
    pieces = 32 * min(size.rows * size.width, VALUES_AT_ONCE)
    return pieces + _solver_bytes(size._replace(penalties=1))


def most_bytes(size: ProblemSize) -> int:
    """Return the memory of a fit that holds its features, and takes all penalties at once."""
    return least_bytes(size) + _solver_bytes(size) + _axes_bytes(size) + _held_bytes(size)


def _outputs(classes: int) -> int:
    return classes if classes > 2 else 1


def _solver_bytes(size: ProblemSize) -> int:
    per_output = _COPIES_OF_THE_WEIGHTS * size.width + 4 * _FEWEST_ROWS
    return 4 * _outputs(size.units) * size.penalties * per_output


def _axes_bytes(size: ProblemSize) -> int:
    axes = min(size.rows, size.width)
    return 24 * size.width * axes if axes <= _MOST_AXES else 0


def _held_bytes(size: ProblemSize) -> int:
    return 12 * size.rows * size.width  # the features, and a packed copy for each product


def fit_logistic(request: FitRequest) -> Iterator[FittedProbe]:
    """Yield a probe for each spec and penalty. Specs of about one size are solved together."""
    features, objective, specs = request.features, request.objective, request.specs
    names = [spec.name("logistic", spec.penalties) for spec in specs]

    def probes(index: int, solved: Arrays) -> Iterator[FittedProbe]:
        for penalty_index, (weight, bias, converged) in enumerate(zip(*solved, strict=True)):
            tensors = torch.from_numpy(weight), torch.from_numpy(bias)
            probe = linear_probe(request, index, penalty_index, *tensors)
            yield probe._replace(converged=bool(converged))

    alike: defaultdict[tuple[int, int, int], list[int]] = defaultdict(list)
    for index, spec in enumerate(specs):
        if saved := features.checkpoints.get(spec.variant, names[index]):
            yield from probes(index, saved)
        else:
            classes = len(_known_classes(objective, spec))
            alike[classes, len(spec.penalties), round(math.log2(len(spec.train)))].append(index)
    for (classes, penalties, _), indices in alike.items():
        rows = max(len(specs[index].train) for index in indices)
        size = ProblemSize(rows, features.width, classes, penalties, bool(features.pairs))
        plan = _plan(size, features.device)
        for start in range(0, len(indices), plan.specs):
            batch = indices[start : start + plan.specs]
            solutions = _solve(features, objective, [specs[index] for index in batch], plan)
            for index, solved in zip(batch, solutions, strict=True):
                features.checkpoints.put(specs[index].variant, names[index], solved)
            if features.checkpoints.due():
                features.checkpoints.save()
            for index, solved in zip(batch, solutions, strict=True):
                yield from probes(index, solved)


def _known_classes(objective: Objective, spec: FitSpec) -> Ints:
    """Return the training rows' classes, or their labels that vary. Numbers have none."""
    if objective.is_multilabel:
        return varying_labels(objective.labels[spec.train])
    return np.unique(objective.labels[spec.train]) if objective.classes else np.empty(0, np.int64)


class _Plan(NamedTuple):
    """How fits of one size use the memory at hand. It changes their speed, and not their result."""

    specs: int
    """How many are solved together."""
    penalties: int
    """Likewise: all of them, or one."""
    finds_axes: bool
    holds_features: bool
    """If not, every step gathers them again."""
    rotates_features: bool
    """It must be true for several specs."""


def _plan(size: ProblemSize, device: torch.device) -> _Plan:
    budget = int(_MEMORY_SHARE * free_memory(device)) - least_bytes(size)
    penalties = size.penalties if _solver_bytes(size) <= budget / 2 else 1
    width = min(size.rows, size.width)  # once it is rotated
    if device.type == "cpu" and size.units > 2 and size.rows * width * size.units >= _FULL_PRODUCT:
        penalties = 1  # the classes fill the products already, and a warm start saves steps
    solver, axes = _solver_bytes(size._replace(penalties=penalties)), _axes_bytes(size)
    everything = solver + axes + _held_bytes(size)
    if everything > budget:
        finds_axes = size.width <= size.rows and 0 < axes <= budget - solver
        return _Plan(1, penalties, finds_axes, holds_features=False, rotates_features=False)
    specs = budget // everything
    if device.type == "cpu":
        rotated = size._replace(width=width, penalties=penalties)
        specs = min(specs, _CPU_BATCH_BYTES // (_solver_bytes(rotated) + _held_bytes(rotated)))
        if _is_worth_packing(size.rows, width, penalties * _outputs(size.units)):
            specs = 1
    rotates_features = specs > 1 or size.rows < _STEPS_OF_ALL_PENALTIES * _outputs(size.units)
    return _Plan(max(specs, 1), penalties, axes > 0, True, rotates_features)


def _is_worth_packing(rows: int, width: int, columns: int) -> bool:
    return rows * width * columns >= _PACKED_PRODUCT


class _TrainingSet:
    """One spec's standardised training features, along their principal axes if the plan says so."""

    def __init__(self, features: Features, objective: Objective, spec: FitSpec, plan: _Plan):
        self._features, self.spec = features, spec
        self.classes = _known_classes(objective, spec)
        labels = objective.labels[spec.train]
        self.is_multilabel = objective.is_multilabel
        if self.is_multilabel:
            labels = labels[:, self.classes]
        elif objective.classes:
            labels = np.searchsorted(self.classes, labels)
        self.targets = torch.as_tensor(
            labels,
            dtype=torch.float32 if len(self.classes) <= 2 or self.is_multilabel else torch.int64,
            device=features.device,
        )
        """(rows,) numbers or positions in `classes`, or (rows, labels) zeros and ones."""
        self.mean, self.scale = self._moments()
        self.axes: Tensor | None = None
        """(width, axes), with orthonormal columns."""
        self.variances = torch.ones_like(self.mean)
        """Along each axis."""
        self.held: Tensor | None = None
        """The (rows, width) features, or (rows, axes) if they are rotated."""
        self.is_rotated = False
        if plan.holds_features:
            self.held = self.standardised(spec.train)
        if plan.finds_axes:
            self._find_axes(rotate_features=plan.rotates_features)

    def standardised(self, rows: Ints) -> Tensor:
        """Return the (rows, width) features of these examples, not rotated."""
        return self._features.of(self.spec.variant, rows).sub_(self.mean).mul_(self.scale)

    def _moments(self) -> tuple[Tensor, Tensor]:
        """Return each feature's mean, and 1 over its deviation, or 0 if it is constant."""
        variant, rows = self.spec.variant, self.spec.train
        first = self._features.of(variant, rows[:1])[0].double()  # a shift that keeps the digits
        sums, squares = torch.zeros_like(first), torch.zeros_like(first)
        for _, x in in_pieces(self._features, variant, rows):
            shifted = x.double().sub_(first)
            sums += shifted.sum(0)
            squares += shifted.square_().sum(0)
        mean = first + sums / len(rows)
        deviation = (squares / len(rows) - (sums / len(rows)) ** 2).clamp(min=0).sqrt()
        return mean.float(), torch.where(deviation > 1e-6 * mean.abs(), 1 / deviation, 0).float()

    def _find_axes(self, *, rotate_features: bool) -> None:
        rows, span = self.spec.train, None
        if self.held is not None and len(rows) < 0.7 * len(self.mean):
            # The best weights lie in the span of the rows, which is much the smaller space.
            span, triangle = torch.linalg.qr(self.held.T)
            self.held = triangle.T
        width = len(self.mean) if span is None else len(rows)
        products, size = self.mean.new_zeros(width, width), max(64, VALUES_AT_ONCE // width)
        for start in range(0, len(rows), size):
            some = slice(start, start + size)
            x = self.standardised(rows[some]) if self.held is None else self.held[some]
            columns, quarter = x.T.contiguous(), math.ceil(width / 4)
            for top in range(0, width, quarter):  # only the lower triangle is read
                end = top + quarter
                products[top:end, :end] += _times_transposed(columns[:end], columns[top:end]).T
        variances, axes = _eigh(products / len(rows))
        self.variances = variances.clamp(min=0)
        self.axes = axes if span is None else span @ axes
        # Else each step rotates the weights back, which costs less if there are few of them.
        if self.held is not None and (span is not None or rotate_features):
            self.held, self.is_rotated = _times_transposed(self.held, axes.T), True


def _eigh(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors, in float64 if float32's iteration fails."""
    try:
        values, vectors = torch.linalg.eigh(covariance)
        if vectors.isfinite().all():
            return values, vectors
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        pass
    values, vectors = torch.linalg.eigh(covariance.double())
    return values.float(), vectors.float()


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    if len(left) * right.numel() < _PACKED_PRODUCT:
        return left @ right.T
    return packed_linear(right, None)(left.contiguous())


class _Block(NamedTuple):
    """Some rows of L training sets, as the two products that a step needs."""

    rows: slice
    forward: LinearMap
    """Maps (L, columns, axes) weights to (L, columns, rows) logits."""
    backward: LinearMap
    """Maps (L, columns, rows) errors to (L, columns, axes) gradients."""


def _block(rows: slice, x: Tensor, *, packed: bool) -> _Block:
    """Return the block of (L, rows, axes) features. Only that of one set can be packed."""
    if packed:
        return _Block(rows, packed_linear(x[0], None), packed_linear(x[0].T, None))
    return _Block(rows, partial(torch.bmm, mat2=x.mT), partial(torch.bmm, mat2=x))


class _Problems:
    """The mean loss plus the penalty, for L training sets with equally many classes.

    A point is (outputs, axes + 1), with the bias last. Smaller sets are padded with zeros. In a
    multi-label task each penalty has a point for every label, so that each converges on its own.
    """

    def __init__(self, sets: Sequence[_TrainingSet], penalties: int) -> None:
        self._sets, self._classes, self._labels = sets, len(sets[0].classes), 1
        if sets[0].is_multilabel:
            self._classes, self._labels = 2, len(sets[0].classes)
        self._outputs = _outputs(self._classes)
        pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        targets = pad([one.targets.view(-1, self._labels) for one in sets])
        self._targets = targets.mT[:, :, None].contiguous()
        """(L, labels, 1, rows)."""
        device, rows = self._targets.device, self._targets.shape[3]
        is_row = pad([torch.ones(len(one.targets), device=device) for one in sets])[:, None, None]
        self._shares = is_row / is_row.sum(3, keepdim=True)
        """Each row's share of the mean loss, as (L, 1, 1, rows)."""
        variances = pad([one.variances for one in sets])
        width = variances.shape[1]
        self._variances = torch.nn.functional.pad(variances, (0, 1), value=1)[:, None, None]
        self._is_weight = torch.nn.functional.pad(variances.new_ones(width), (0, 1))

        columns = penalties * self._labels * self._outputs
        logits = _CPU_LOGITS_AT_ONCE if device.type == "cpu" else _GPU_LOGITS_AT_ONCE
        size = max(_FEWEST_ROWS, logits // (len(sets) * columns))
        held = [one.held for one in sets if one.held is not None]
        if not held:
            size = min(size, max(64, VALUES_AT_ONCE // width))
        self._slices = [slice(start, start + size) for start in range(0, rows, size)]
        self._held_blocks = []
        if held:
            packed = device.type == "cpu" and len(sets) == 1
            packed = packed and _is_worth_packing(rows, width, columns)
            x = held[0][None]
            if len(held) > 1:
                x = pad([torch.nn.functional.pad(one, (0, width - one.shape[1])) for one in held])
            self._held_blocks = [_block(some, x[:, some], packed=packed) for some in self._slices]
            for one in sets:
                one.held = None

    def _blocks(self) -> Iterator[_Block]:
        if self._held_blocks:
            yield from self._held_blocks
            return
        (only,) = self._sets
        for some in self._slices:
            yield _block(some, only.standardised(only.spec.train[some])[None], packed=False)

    def start(self, penalties: int) -> Tensor:
        """Return the (L, penalties * labels, outputs, axes + 1) best points without features."""
        shape = len(self._sets), penalties * self._labels, self._outputs, len(self._is_weight)
        points = self._shares.new_zeros(shape)
        for point, one in zip(points, self._sets, strict=True):
            if self._classes > 2:
                logits = one.targets.bincount().log()
                point[..., -1] = logits - logits.mean()
            else:
                means = one.targets.mean(0).repeat(penalties)
                point[:, 0, -1] = means.logit() if self._classes else means
        return points

    def evaluate(self, strengths: Tensor, points: Tensor, columns: Tensor) -> Evaluation:
        """Evaluate these `columns` of the points. Each of (L, K) `strengths` is 1 / (C * rows)."""
        weights, bias = points[..., :-1].flatten(1, 2).contiguous(), points[..., -1:]
        axes = None if self._sets[0].is_rotated else self._sets[0].axes
        if axes is not None:
            weights = weights @ axes.T
        decay = strengths[:, columns // self._labels, None, None] * self._is_weight
        gradient = decay * points
        value = (gradient * points).sum((2, 3), keepdim=True) / 2
        of_weights, bend = torch.zeros_like(weights), torch.zeros_like(bias)
        for block in self._blocks():
            logits = block.forward(weights).view(*points.shape[:3], -1).add_(bias)
            shares = self._shares[..., block.rows]
            targets = self._targets[..., block.rows]
            if self._labels > 1:
                targets = targets[:, columns % self._labels]
            losses, errors = self._losses(logits, targets)
            errors *= shares
            value += (losses * shares).sum(3, keepdim=True)
            of_weights += block.backward(errors.flatten(1, 2))
            gradient[..., -1] += errors.sum(3)
            bend += errors.abs_().sum(3, keepdim=True)
        if axes is not None:
            of_weights = of_weights @ axes
        gradient[..., :-1] += of_weights.view(*points.shape[:3], -1)
        # Where probabilities are calibrated, the mean of p(1 - p) is half the mean absolute error.
        bend = (bend / 2).clamp(min=1e-8) if self._classes else torch.ones_like(bend)
        return Evaluation(value, gradient, torch.addcmul(decay, bend, self._variances))

    def _losses(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (L, K, 1, rows) losses, and their (L, K, outputs, rows) derivatives."""
        if not self._classes:
            errors = logits - targets
            return errors.square() / 2, errors
        # The lower limits keep out subnormal numbers, on which a CPU is many times slower.
        if self._classes == 2:
            signs = 1 - 2 * targets
            wrongness = (logits * signs).clamp_(min=-30)
            return torch.nn.functional.softplus(wrongness), wrongness.sigmoid() * signs
        gold = targets.expand(*logits.shape[:2], 1, -1)
        logits -= logits.amax(2, keepdim=True)
        of_gold = logits.gather(2, gold)
        errors = logits.clamp_(min=-30).exp_()
        totals = errors.sum(2, keepdim=True)
        errors.scatter_add_(2, gold, -totals)
        return totals.log() - of_gold, errors.div_(totals)


def _solve(
    features: Features, objective: Objective, specs: Sequence[FitSpec], plan: _Plan
) -> list[Arrays]:
    """Return each spec's weights, biases and convergence, each with a row for every penalty."""
    sets = [_TrainingSet(features, objective, spec, plan) for spec in specs]
    strengths = torch.tensor(
        [[1 / (c * len(spec.train)) for c in spec.penalties] for spec in specs],
        device=features.device,
    )
    known = len(sets[0].classes)
    if known == (0 if objective.is_multilabel else 1):  # there is nothing to tell apart
        width = max(len(one.variances) for one in sets)
        points = strengths.new_zeros(*strengths.shape, known, width + 1)
        converged = torch.ones_like(strengths, dtype=torch.bool)
    else:
        problems = _Problems(sets, plan.penalties)
        if plan.penalties == 1:
            points, converged = _along_the_path(problems, strengths)
        else:
            start = problems.start(plan.penalties)
            points, converged = minimise(partial(problems.evaluate, strengths), start)
        if objective.is_multilabel:  # the labels become the outputs
            points = points.view(*strengths.shape, known, -1)
            converged = converged.view(*strengths.shape, known).all(2)
    return [
        [tensor.cpu().numpy() for tensor in (*_folded(one, point, objective), flags)]
        for one, point, flags in zip(sets, points, converged, strict=True)
    ]


def _along_the_path(problems: _Problems, strengths: Tensor) -> tuple[Tensor, Tensor]:
    """Minimise for one column of `strengths` after another, starting where the last ones lead."""
    points: list[Tensor] = []
    flags = []
    for column in strengths.split(1, 1):
        evaluate = partial(problems.evaluate, column)
        start = points[-1] if points else problems.start(1)
        if len(points) > 1:
            # Once the classes are separated, the weights grow evenly with the logarithm of C.
            further, every = (
                2 * start - points[-2],
                torch.arange(start.shape[1], device=start.device),
            )
            is_lower = evaluate(further, every).value < evaluate(start, every).value
            start = torch.where(is_lower, further, start)
        point, converged = minimise(evaluate, start)
        points.append(point)
        flags.append(converged)
    return torch.cat(points, 1), torch.cat(flags, 1)


def _folded(one: _TrainingSet, points: Tensor, objective: Objective) -> tuple[Tensor, Tensor]:
    """Return the (K, outputs, width) weights and (K, outputs) biases for features as they come.

    The known classes' logits sum to zero. A class that the n training rows lack gets the logit
    -log(n + 1), so that it is never predicted, and yet has a finite loss and code length. So does
    such a label, and one that all rows have gets the opposite.
    """
    weight = points[..., : len(one.variances)]
    if one.axes is not None:
        weight = weight @ one.axes.T
    weight = weight * one.scale
    bias = points[..., -1] - weight.double() @ one.mean.double()
    if not (classes := objective.classes):
        return weight, bias
    if len(one.classes) == 2 and not one.is_multilabel:
        weight, bias = torch.cat([-weight, weight], 1) / 2, torch.cat([-bias, bias], 1) / 2
    known = torch.as_tensor(one.classes, dtype=torch.int64, device=points.device)
    weights = weight.new_zeros(len(points), classes, weight.shape[2])
    biases = bias.new_full((len(points), classes), -math.log(len(one.targets) + 1))
    if one.is_multilabel:
        biases[:] = torch.from_numpy(constant_logits(objective.labels[one.spec.train]))
    return weights.index_copy_(1, known, weight), biases.index_copy_(1, known, bias)
