"""The list of fit terms, shared by the full solve and by the refit of corrections. Add a new term here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..numerics.arrays import Array, Mask
from ..skeleton.joint_angles import get_angle_indices
from ..skeleton.kinematics import POINTS, PosedBody
from .balance import build_balance_term
from .collisions import FloorCollisionTerm, SelfContactTerm, detect_touches
from .gauss_newton import FitTerm
from .terms import (
    REFERENCE_FPS,
    ContactTerm,
    GlobalPrior,
    JointAnglePrior,
    SmoothnessTerm,
    ViewObservation,
    compute_smoothness_weights,
)

_PIN_LOSS_SCALE = 10  # standard deviations; with the pseudo-Huber loss, a pin is never rejected as an outlier


@dataclass(frozen=True, kw_only=True)
class FitObjective:
    """The inputs of the cost function for a range of frames. The first seven fields are as in `BodyFitProblem`."""

    observations: Sequence[ViewObservation]
    angle_occlusion: Array
    contiguous: Mask
    fps: float
    smoothness: float
    foot_locking: float
    physics: bool = True
    # Only corrections set the fields below.
    pins: Sequence[ViewObservation] = ()  # user-specified image positions; their direction cosines are ignored
    direction_constraints: Sequence[FitTerm] = ()
    position_constraints: Sequence[FitTerm] = ()

    @property
    def weight(self) -> float:
        """The per-frame weight that makes the cost of one second independent of `fps`."""
        return REFERENCE_FPS / self.fps

    def build_terms(
        self,
        contacts: Array | None = None,
        *,
        reference: PosedBody | None = None,
        penalize_penetration: bool = False,
        global_prior: GlobalPrior | None = None,
    ) -> list[FitTerm]:
        """Return all terms, in the order of accumulation, which affects floating-point rounding.

        `contacts` (2, frames, POINTS) is from `detect_contacts`; None omits the contact term. `reference` is an
        estimate of all frames, from which fast movements, supports and touching parts are detected. The physics terms
        need both.
        """
        smoothness_weights = None
        if reference:
            smoothness_weights = compute_smoothness_weights(reference.outputs[:, POINTS], self.contiguous, self.fps)
        terms: list[FitTerm] = [
            *self.observations,
            *(
                partial(pin.add_reprojection_residuals, loss_scale=_PIN_LOSS_SCALE, loss="pseudo_huber")
                for pin in self.pins
            ),
            *self.direction_constraints,
            JointAnglePrior(self.angle_occlusion, self.weight),
            SmoothnessTerm(self.contiguous, self.fps, self.smoothness, self.weight, smoothness_weights),
            *self.position_constraints,
        ]
        if contacts is not None:
            stationary, ground = contacts
            terms.append(
                ContactTerm(
                    stationary, ground, self.contiguous, self.fps, self.foot_locking, self.weight, penalize_penetration
                )
            )
            if self.physics and reference:
                terms += self._build_physics_terms(contacts, reference, penalize_penetration)
        if global_prior is not None:
            terms.append(global_prior)
        return terms

    def _build_physics_terms(self, contacts: Array, reference: PosedBody, penalize_penetration: bool) -> list[FitTerm]:
        terms: list[FitTerm] = [SelfContactTerm(detect_touches(reference, self.observations, self.fps), self.weight)]
        if len(self.observations) == 1:  # several cameras measure the center of mass better than its model predicts it
            leg_visibility = 1 - self.angle_occlusion[:, get_angle_indices("knee")].max(1)
            view_directions = self.observations[0].view_directions
            terms.append(
                build_balance_term(
                    reference, contacts, view_directions, leg_visibility, self.contiguous, self.fps, self.weight
                )
            )
        return [*terms, FloorCollisionTerm(self.weight, is_floor_fixed=penalize_penetration)]

    def build_single_frame_terms(self) -> list[FitTerm]:
        """Return the terms that determine a frame's uncertainty: its measurements and the joint angle prior."""
        return [
            *self.observations,
            *(pin.add_reprojection_residuals for pin in self.pins),
            JointAnglePrior(self.angle_occlusion, self.weight),
        ]
