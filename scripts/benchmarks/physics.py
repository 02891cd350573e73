"""The effect of the body fit's physics terms: each suite is solved with and without them."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import score

from mocap_core.body_fit.fit import fit_body
from mocap_core.body_fit.volumes import PAIR_BONES, PairDistances, compute_floor_spheres
from mocap_core.keypoints import KEYPOINTS
from mocap_core.pipeline.solve import solve_take
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.kinematics import BodyState, PosedBody
from mocap_core.take import Result, Take

from .workspace import Workspace, print_table

_SUITES = ("postures", "lab", "parkour", "dance", "studio")
_SCORE_COLUMNS = ("pa_mm", "world_mm", "trunk_deg", "tilt_deg", "peak_pct", "accel")
_MAX_DEPTH_M = 0.02
_IS_TRUNK_PAIR = PAIR_BONES[:, 1] <= BONES.index("UpperChest")


def report_physics(workspace: Workspace) -> None:
    """Print the mean scores of each suite from one camera, and how often a volume penetrates by more than 2 cm."""
    rows = []
    for suite in _SUITES:
        for physics in (False, True):
            case_scores = []
            for case in workspace.list_cases(suite):
                result = _solve_with_physics(workspace.load_take(case, 1), physics)
                scores = workspace.score_motion(case, result.motions[0])
                case_scores.append({column: scores[column] for column in _SCORE_COLUMNS} | _score_penetration(result))
            mean = score.average_scores(case_scores)
            rows.append([suite, "on" if physics else "off", *mean.values()])
    print_table(["Suite", "Physics", *mean], rows)


def _solve_with_physics(take: Take, physics: bool) -> Result:
    with patch(
        "mocap_core.reconstruction.performer_solve.fit_body",
        lambda problem, progress: fit_body(replace(problem, physics=physics), progress),
    ):
        return solve_take(take)


def _score_penetration(result: Result) -> score.Scores:
    solve_state = result.bases[0]
    fit = solve_state.uncorrected
    state = BodyState(fit.hips, fit.root_rotation, fit.angles, solve_state.global_parameters)
    body = PosedBody(state, np.zeros((len(KEYPOINTS), 3)))
    centers, radii = compute_floor_spheres(body)
    return {
        "in_trunk_pct": 100 * float((PairDistances(body).gaps[:, _IS_TRUNK_PAIR].min(1) < -_MAX_DEPTH_M).mean()),
        "under_floor_pct": 100 * float(((centers[..., 2] - radii).min(1) < -_MAX_DEPTH_M).mean()),
    }
