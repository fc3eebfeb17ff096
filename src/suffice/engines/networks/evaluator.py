"""The state that a network engine shares with its searches, and the kernel calls that read it."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice._utils.bitsets import to_mask
from suffice.engines.grid import GridEncoder
from suffice.engines.networks.encoding import PiecewiseEncoder
from suffice.engines.networks.flattening import build_level_layers, flatten_network
from suffice.engines.networks.kernels import entry
from suffice.engines.networks.kernels.layout import CODE, FlatNetwork
from suffice.engines.networks.regions import InputRegion, build_feature_region
from suffice.engines.networks.rounding import RoundingErrorBound
from suffice.engines.points import Point, PointVariants
from suffice.exceptions import SufficeError
from suffice.models.network import Layer, Network
from suffice.models.outputs.objectives import LinearObjective, NonlinearObjective
from suffice.models.outputs.softmax import SoftmaxObjective
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.space.domains import Domain
from suffice.space.space import Box, Row

MAX_PROGRAM_SIZE = 2**25  # about the number of entries in a node's linear program


class _BasePoints(NamedTuple):
    """Points whose variants are evaluated by updating the first layer."""

    bits: NDArray[np.int64]  # of the codes, so that NaN compares equal
    encoded: FloatArray
    first_layers: FloatArray


class NetworkEvaluator:
    """A network in the kernels' format, with caches of its objectives, regions and rows.

    Parameters
    ----------
    model
        The network.
    grid
        The codes of the features' values.
    preprocessor
        The map from features to the network's inputs.

    Attributes
    ----------
    base_network
        The flat network whose objective is the first raw output.
    decision_boundary
        Shape (outputs, 1): raw outputs at which the predicted class changes.
    get_flat_network, get_encoded_row
        Cached functions of a `LinearObjective` and of a row. Their results must not be modified.
    """

    def __init__(self, model: Network, grid: GridEncoder, preprocessor: Preprocessor) -> None:
        output_count, feature_count = model.output_count, len(grid.domains)
        self._model = model
        self._grid = grid
        self._last_base: _BasePoints | None = None
        self.is_linear = len(model.layers) == 1
        self.encoder = PiecewiseEncoder(preprocessor, grid)
        self.rounding = RoundingErrorBound.from_model(model)

        max_network_count = max(8, min(output_count**2, 64))
        self.get_flat_network = lru_cache(max_network_count)(self._build_flat_network)
        self.get_encoded_row = lru_cache(256)(self._encode_row)
        build_region = partial(build_feature_region, self.encoder, grid)
        self._get_feature_region = lru_cache(4 * feature_count)(build_region)

        regions = map(self._get_feature_region, range(feature_count), grid.domains, strict=True)
        self._default_region = InputRegion(self.encoder, tuple(regions))
        self.base_network = self.get_flat_network(LinearObjective.from_output(0, output_count))
        self.decision_boundary = np.zeros((output_count, 1))
        if model.classes and output_count == 1:
            self.decision_boundary += model.decisions[0].rivals[0].win_threshold

    def decode_point(self, point: Point, box: Box) -> Row:
        """Return the row of a point, or of a flattened encoded point."""
        return self._grid.decode_point(point[: len(box.row)])

    def compute_outputs(self, encoded: FloatArray) -> FloatArray:
        """Evaluate the network in float64.

        Parameters
        ----------
        encoded
            Encoded points, of shape (n, 3, features).

        Returns
        -------
        Floats
            The raw outputs, of shape (n, outputs).

        Raises
        ------
        SufficeError
            If an output is not finite.
        """
        outputs = np.empty((len(encoded), self._model.output_count))
        entry.evaluate_points(self.base_network, encoded, outputs)
        if not np.isfinite(outputs).all():
            index = np.isfinite(outputs).all(axis=1).argmin()
            row = self._grid.decode_point(encoded[index, CODE])
            raise SufficeError(f"The model has no finite score at {row}. Correct that row.")
        return outputs

    def evaluate_variants(self, points: Point, variants: PointVariants) -> FloatArray:
        """Evaluate variants by updating the first layer of their base points.

        Parameters
        ----------
        points
            The base points. Their first layers are cached until the next call with other points.
        variants
            The change of one feature that makes each variant.

        Returns
        -------
        Floats
            The raw outputs, of shape (variants, outputs). They are not checked to be finite.
        """
        base = self._prepare_base(points)
        base_indices = np.ascontiguousarray(variants.base_indices)
        old = base.encoded[base_indices, :, variants.features].T
        new = self.encoder.encode_codes(variants.features, variants.codes)
        changes = np.array((old, new), order="C")
        outputs = np.empty((len(base_indices), self._model.output_count))
        entry.evaluate_variants(
            self.base_network, base.first_layers, base_indices, changes, outputs
        )
        return outputs

    def bound_roots(
        self, network: FlatNetwork, domains: tuple[Domain, ...], fixed: int, encoded: FloatArray
    ) -> FloatArray:
        """Bound one box around each of several points, without branching.

        Parameters
        ----------
        network
            The flat network of the objective.
        domains, fixed
            The boxes' domains, and the bitset of their fixed features.
        encoded
            Encoded points, of shape (n, 3, features).

        Returns
        -------
        Floats
            Shape (2, n): upper bounds on the exact objective, and on the outputs' rounding error.
        """
        bounds = np.empty((2, len(encoded)))
        box = self.build_region(domains).create_box(encoded[0], to_mask(fixed, encoded.shape[2]))
        entry.compute_root_bounds(network, box, encoded, bounds)
        return bounds

    def bound_output_errors(self, encoded: FloatArray) -> FloatArray:
        """Return a bound on the rounding error of the model's raw outputs at each encoded point."""
        all_features = (1 << encoded.shape[2]) - 1
        bounds = self.bound_roots(self.base_network, self._grid.domains, all_features, encoded)
        return np.asarray(bounds[1])

    def build_region(self, domains: tuple[Domain, ...]) -> InputRegion:
        """Return the segments of `domains`, reusing those of the space's own domains."""
        default_domains = self._grid.domains
        if domains is default_domains:
            return self._default_region
        regions = list(self._default_region.feature_regions)
        for feature, (domain, default) in enumerate(zip(domains, default_domains, strict=True)):
            if domain is not default:
                regions[feature] = self._get_feature_region(feature, domain)
        return InputRegion(self.encoder, tuple(regions))

    def build_level_network(
        self, objective: NonlinearObjective, level: float
    ) -> FlatNetwork | None:
        """Return the network with the layers of `build_level_layers`, or None if there are none."""
        layers = build_level_layers(objective, level)
        if layers is None:
            return None
        uses_softplus = isinstance(objective, SoftmaxObjective)
        return flatten_network(self._model, self.encoder, layers, uses_softplus=uses_softplus)

    def validate_size(self) -> None:
        """Raise `SufficeError` if the linear program of a node would not fit in memory."""
        unit_count, region = len(self.base_network.units), self._default_region
        segment_count = len(region.segments)
        row_count = unit_count + np.count_nonzero(np.diff(region.segment_starts) > 1)
        if row_count * (unit_count + 2 * segment_count) > MAX_PROGRAM_SIZE:
            raise SufficeError(
                f"The network is too large to prove, with {unit_count - 1:,} units and "
                f"{segment_count:,} ranges and categories. `short` measures an error in place of a "
                "proof."
            )

    def _build_flat_network(self, objective: LinearObjective) -> FlatNetwork:
        """Return the network with one more unit, which computes `objective`."""
        layer = Layer.from_weights(np.array(objective)[:, None])
        return flatten_network(self._model, self.encoder, [layer])

    def _encode_row(self, row: Row) -> FloatArray:
        """Return the encoded point of `row`."""
        return np.asarray(self.encoder.encode_points(self._grid.encode_row(row)[None])[0])

    def _prepare_base(self, points: Point) -> _BasePoints:
        """Return the first layers of `points`, from the cache if the last call had the same."""
        base, bits = self._last_base, points.view(np.int64)
        if base is None or not np.array_equal(base.bits, bits):
            first_layers = np.empty((len(points), len(self._model.layers[0].bias)))
            base = _BasePoints(bits.copy(), self.encoder.encode_points(points), first_layers)
            entry.evaluate_first_layer(self.base_network, base.encoded, first_layers)
            self._last_base = base
        return base
