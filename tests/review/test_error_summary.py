"""The order of the review's intervals, and its agreement with the capture's summary."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.synthetic_scenes import FPS, create_camera_ring, create_track, create_view, create_walk_keypoints

from mocap_core.pipeline.solve import solve_take
from mocap_core.review.report import build_report
from mocap_core.take import Take


def test_lost_interval_heads_the_review_and_gives_the_worst_error_of_the_summary():
    (camera,) = create_camera_ring(1)
    track = create_track(create_walk_keypoints(60), camera)
    confidence, candidates = track.confidence.copy(), track.candidates.copy()
    confidence[20:38] = 0  # short enough for the fit to continue through it
    candidates[20:38] = np.nan
    take = Take((create_view("cam1", replace(track, confidence=confidence, candidates=candidates)),))
    result = solve_take(take)
    first, *others = build_report(replace(take, result=result)).stretches
    assert first.description == "performer not seen"
    assert first.span == pytest.approx((20 / FPS, 37 / FPS), abs=1.5 / FPS)
    assert all(interval.error_m <= first.error_m for interval in others)
    assert any(f"to {100 * first.error_m:.0f} cm." in note and "least certain" in note for note in result.notes)
