"""The adaptive attack on images, with full knowledge of the model, the detector, the policy and every route."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from spikegate.alleviators import MedianFilter
from spikegate.attacks.base import Attack, Labels
from spikegate.attacks.gradients import compute_margin_gradients, validate_gradient
from spikegate.attacks.images.detector_evasion import ImageDetectorEvasion, Subspace
from spikegate.attacks.images.foolbox_adapter import Forward, generate_image_batches, quantize_epsilon
from spikegate.attacks.search import MAX_MARGIN, GatewayTracker, Indices, WorstCaseTracker, run_query_loop
from spikegate.attacks.target import Target
from spikegate.gateway import Route
from spikegate.inputs import Image
from spikegate.utils import Fraction, ValidatedFields

if TYPE_CHECKING:
    from torch import Tensor

# The range of the weight of the certified classifier's gradient, while an image takes the certified route.
_GAP_WEIGHT_RANGE = 0.25, 8.0


@dataclass(frozen=True)
class ImageGatewayAware(ValidatedFields, Attack):
    """Keep each image's worst case over several runs of PGD and a random search.

    One run targets each route of the policy. It differentiates a median filter exactly, and any other filter as
    the identity (BPDA). A random rate code is redrawn at every step. If a route takes unflagged input, further
    runs stay under the detector's threshold.

    The certified classifier is attacked first. An image whose certificate covers `epsilon` gets no other run. While
    queries show that an image still takes that route, the other runs give its gradient a growing weight.

    Args:
        epsilon: The L∞ budget, for pixel values in [0, 1].
        steps: The number of gradient steps in each run. With 0, the random search is the whole attack.
        queries: The number of queries per image in the final random search, which uses only verdicts.
    """

    epsilon: Fraction = 0.05
    steps: Annotated[int, Field(ge=0, le=100_000)] = 15
    queries: Annotated[int, Field(ge=0, le=100_000)] = 20

    accepts = "images"
    knows_gateway = True
    is_adaptive = True

    @property
    def limit(self) -> float:
        return self.epsilon

    @property
    def needs_gradients(self) -> bool:  # type: ignore[override]
        return self.steps > 0

    @property
    def knowledge(self) -> str:
        return "everything about the defence in each column" if self.steps else "gateway verdicts and scores"

    def perturb(self, target: Target, samples: list[Image], labels: Labels, rng: Generator) -> list[Image]:
        gateway = target.gateway
        evasion = ImageDetectorEvasion(gateway.detector, target.device) if gateway.detector else None
        attacked: list[Image] = []
        for clean, true_labels in generate_image_batches(samples, labels):
            initial_images = [target.quantize_sample(image) for image in clean.numpy()]
            tracker = GatewayTracker(target, initial_images, true_labels.numpy())
            if self.steps:
                self._attack_routes(target, tracker, clean, evasion)
            attacked += self._search_squares(target, tracker, clean, rng)
        return attacked

    def _attack_routes(
        self, target: Target, tracker: GatewayTracker[Image], clean: Tensor, evasion: ImageDetectorEvasion | None
    ) -> None:
        routes, certified_routes, gap_forward = target.gateway.routes, target.list_certified_routes(), None
        if certified_routes:
            gap_forward = _build_route_forward(routes[certified_routes[0]], target)
            # All of its neurons can be silent or saturated, which is no fault of a wrapper.
            self._run_pgd(target, tracker, clean, gap_forward, allow_zero=True)
            # That one attempt lets the evaluation check a certificate that covers the budget. No other can succeed.
            tracker.exclude_samples(tracker.find_proven_indices(quantize_epsilon(target, self.epsilon)))
        for name in target.list_routes():
            if name in certified_routes or not routes[name].weighted_classifiers:
                continue
            forward = _build_route_forward(routes[name], target)
            if evasion and name in target.list_unflagged_routes():
                for subspace in evasion.list_subspaces(clean):
                    self._run_pgd(target, tracker, clean, forward, gap_forward, (evasion, subspace))
            self._run_pgd(target, tracker, clean, forward, gap_forward)

    def _run_pgd(
        self,
        target: Target,
        tracker: GatewayTracker[Image],
        clean: Tensor,
        forward: Forward,
        gap_forward: Forward | None = None,
        constraint: tuple[ImageDetectorEvasion, Subspace] | None = None,
        *,
        allow_zero: bool = False,
    ) -> None:
        """Run PGD on `forward`, and on the certified classifier's `gap_forward` as far as needed to leave its route."""
        certified_routes = target.list_certified_routes()
        gap_weights = np.array([verdict.route in certified_routes for verdict in tracker.initial_verdicts], np.float32)
        epsilon, delta = quantize_epsilon(target, self.epsilon), clean.new_zeros(clean.shape)
        for step in range(self.steps):
            if not len(indices := tracker.find_active_indices(require_unflagged=constraint is not None)):
                return
            pixels = (clean + delta)[indices]
            [direction] = compute_margin_gradients(forward, [pixels], tracker.labels[indices])
            if not step and len(indices) == len(clean):
                validate_gradient(direction.numpy(), allow_zero=allow_zero)
            if gap_forward:
                [gap_gradient] = compute_margin_gradients(gap_forward, [pixels], tracker.labels[indices])
                weights = clean.new_tensor(gap_weights[indices]).view(-1, 1, 1, 1)
                direction = _normalize_gradient(direction) + weights * _normalize_gradient(gap_gradient)
            if constraint:
                evasion, subspace = constraint
                direction, flagged = evasion.compute_direction(pixels, direction, subspace.select_images(indices))
                delta[indices[flagged]] *= 0.7
            # Large steps reach the boundary of the budget early, and small ones refine.
            step_size = epsilon * max(4 * (1 - step / self.steps), 0.5) / self.steps ** (1 if constraint else 0.8)
            next_delta = (delta[indices] + step_size * direction.sign()).clamp(-epsilon, epsilon)
            delta[indices] = (clean[indices] + next_delta).clamp(0, 1) - clean[indices]
            candidates = (clean + delta)[indices].clamp(0, 1).numpy()
            losses = tracker.submit_candidates(indices, [target.quantize_sample(image) for image in candidates])
            raised_weights = np.clip(2 * gap_weights[indices], *_GAP_WEIGHT_RANGE)
            gap_weights[indices] = np.where(losses > MAX_MARGIN, raised_weights, gap_weights[indices] / 2)

    def _search_squares(
        self, target: Target, tracker: WorstCaseTracker[Image], clean: Tensor, rng: Generator
    ) -> list[Image]:
        """Redraw the perturbation in one shrinking square per query (Andriushchenko et al. 2020)."""
        epsilon, (_, channel_count, height, width) = quantize_epsilon(target, self.epsilon), clean.shape

        def propose_candidates(query_index: int, indices: Indices) -> list[Image]:
            side_length = max(round(min(height, width) * 0.5 * (1 - 0.8 * query_index / self.queries)), 1)
            candidates = np.array([tracker.candidates[index] for index in indices], np.float32)
            for candidate, original in zip(candidates, clean.numpy()[indices], strict=True):
                top, left = rng.integers([height - side_length + 1, width - side_length + 1])
                square = np.s_[:, top : top + side_length, left : left + side_length]
                delta = rng.choice([-epsilon, epsilon], (channel_count, 1, 1))
                candidate[square] = (original[square] + delta).clip(0, 1)
            return [target.quantize_sample(candidate) for candidate in candidates]

        return run_query_loop(tracker, self.queries, propose_candidates)


def _build_route_forward(route: Route, target: Target) -> Forward:
    """Return a differentiable function from images to the scores of `route`."""
    models = target.get_route_models(route)

    def forward(pixels: Tensor) -> Tensor:
        for image_filter in route.filters:
            filtered = np.stack([image_filter(image) for image in pixels.detach().clamp(0, 1).numpy()])
            proxy = _compute_medians(pixels, image_filter) if isinstance(image_filter, MedianFilter) else pixels
            # The value is the real filter's, and the gradient is the proxy's.
            pixels = pixels.new_tensor(filtered) + (proxy - proxy.detach())
        scores = [weight * model.forward(pixels) for model, weight in models]
        return sum(scores[1:], scores[0])

    return forward


def _normalize_gradient(gradient: Tensor) -> Tensor:
    """Return the `[N, C, H, W]` `gradient` with a mean magnitude of 1, whatever the scale of the scores."""
    magnitude = gradient.abs().mean((1, 2, 3), keepdim=True)
    return gradient / magnitude.where(magnitude > 0, 1)


def _compute_medians(pixels: Tensor, median_filter: MedianFilter) -> Tensor:
    """Apply the median filter, dividing each gradient among the pixels that equal the median."""
    size, shape = median_filter.size, pixels.shape[2:]
    padded = np.pad(np.arange(shape.numel()).reshape(shape), (size // 2, size - 1 - size // 2), "symmetric")
    window_indices = np.lib.stride_tricks.sliding_window_view(padded, (size, size)).reshape(*shape, -1).copy()
    windows = pixels.flatten(2)[:, :, window_indices]
    is_median = windows == pixels.new_tensor(median_filter.smooth_planes(pixels.detach().numpy()))[..., None]
    return (windows * is_median).sum(-1) / is_median.sum(-1).clamp(min=1)
