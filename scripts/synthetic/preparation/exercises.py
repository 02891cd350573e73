"""The key postures of exercises that the public corpora lack. Each function draws one random variant."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from .postures import Arm, Leg, Posture

_Rng = np.random.Generator
_Limb = TypeVar("_Limb", Arm, Leg)
_HANGING = Arm((0.16, 0, -1), (-0.35, 1, 0), 15)
_SIDEWAYS = Arm((1, 0.05, 0), (0, 1, 0.1), 4, 0)
_FORWARD = Arm((0.1, 1, 0), (-0.6, 0, 0.8), 5, 45)
_OVERHEAD = Arm((0.2, 0.15, 1), (-0.7, -0.7, 0), 6, 0)
_ON_HIP = Arm((0.7, -0.35, -0.7), (-0.6, 0.5, -0.6), 95, 30, -25, ("Hips", (0.19, 0.01, 0.1)))
_BEHIND_HEAD = Arm((0.8, 0.3, 0.6), (-0.6, -0.2, 0.8), 130, -20, 10, ("Head", (0.11, 0.08, 0.04)))
_PRAYING = Arm((0.35, 0.3, -1), (-0.75, 0.7, 0), 115, 30, -65, ("UpperChest", (0.035, -0.2, -0.02)))
_PRAYING_OVERHEAD = Arm((0.3, 0.2, 1), (-1, -0.2, 0), 45, -60, -25, ("Head", (0.035, -0.04, 0.37)))
_GUARDING = Arm((0.2, 0.5, -0.8), (-0.2, 0.8, 0.5), 125)
_ON_THIGH = Arm((0.15, 0.3, -1), (-0.4, 1, 0.2), 50, 65, 0, ("SameUpperLeg", (0.02, -0.1, -0.22)))
_CROSSED = (
    Arm((0.05, 0.45, -1), (-1, 0.4, 0), 112, 0, 15, ("UpperChest", (-0.05, -0.19, -0.05))),
    Arm((0.05, 0.4, -1), (-1, 0.4, 0), 100, 0, 15, ("UpperChest", (-0.05, -0.17, -0.13))),
)
_FREE_ARMS = [_HANGING, _SIDEWAYS, _FORWARD, _OVERHEAD, _ON_HIP, _BEHIND_HEAD, _GUARDING]
_FREE_ARMS += [Arm((0.7, 0.1, 0.8), (-0.6, -0.2, 0.6), 5), Arm((1, 0.1, 0), (0, 0.1, 1), 90, 50)]
_FREE_ARMS += [Arm((0.7, 0, -0.7), (0, 1, 0), 8, -30), Arm((0.25, -0.5, -1), (0, 1, -0.3), 6)]
_FREE_ARMS += [Arm((0.25, -0.45, -1), (-1, -0.1, 0), 60, 0, 0, ("Hips", (0.05, 0.18, 0.03)))]
_FEET = {"Heel": 0.0, "Toes": 0.0}
_LEFT_FOOT = {"LeftHeel": 0.0, "LeftToes": 0.0}
_BACK = {"UpperLeg": 0.0, "UpperChest": 0.0, "Head": 0.0}


def _pair(item: _Limb) -> tuple[_Limb, _Limb]:
    return item, item


def _draw_arms(rng: _Rng) -> tuple[Arm, Arm]:
    """Return a random pair of arms, which is usually symmetric."""
    draw = rng.random()
    if draw < 0.3:
        return (_CROSSED, _pair(_PRAYING), _pair(_PRAYING_OVERHEAD))[rng.integers(3)]
    left, right = (_FREE_ARMS[index] for index in rng.integers(len(_FREE_ARMS), size=2))
    return left, left if draw < 0.8 else right


def _build_stance(rng: _Rng, max_abduction: float = 7) -> Posture:
    leg = Leg(0, rng.uniform(-1.5, max_abduction), rng.uniform(0, 12), rng.uniform(0, 6))
    return Posture(_pair(_HANGING), _pair(leg), _FEET, hold_s=0.5)


def _vary_arms(rng: _Rng, posture: Posture, count: int = 2) -> list[Posture]:
    return [replace(posture, arms=_draw_arms(rng), hold_s=1.2) for _ in range(count)]


def draw_quiet_standing(rng: _Rng) -> list[Posture]:
    """Standing still with hanging arms, then with other arms."""
    stance = _build_stance(rng)
    return [replace(stance, hold_s=3.5), *_vary_arms(rng, stance, 1)]


def draw_arm_poses(rng: _Rng) -> list[Posture]:
    """Standing with the arms crossed, raised, or on the hips or the head."""
    stance = _build_stance(rng, 14)
    return [replace(key, head=(rng.normal(0, 8), 0, rng.normal(0, 18))) for key in _vary_arms(rng, stance, 4)]


def draw_tree(rng: _Rng) -> list[Posture]:
    """One sole rests on the other thigh or calf, and the arms rise."""
    if rng.random() < 0.7:
        raised = Leg(55, 45, 55, 145, 30, ("OtherUpperLeg", (0.13, -0.04, rng.uniform(-0.3, -0.17))))
    else:
        raised = Leg(30, 30, 50, 100, 30, ("OtherLowerLeg", (0.12, 0, -0.12)))
    tree = Posture(_pair(_PRAYING), (Leg(0, -5, 3, 2), raised), _LEFT_FOOT)
    arms = (_PRAYING_OVERHEAD, _OVERHEAD, _FREE_ARMS[7])[rng.integers(3)]
    return [_build_stance(rng, 0), tree, replace(tree, arms=_pair(arms), hold_s=2), *_vary_arms(rng, tree, 1)]


def draw_one_leg_balance(rng: _Rng) -> list[Posture]:
    """A raised knee, a leg held in any direction, a quadriceps stretch or an arabesque."""
    pitch = rng.uniform(35, 85)
    lean = rng.uniform(5, 30)
    support = Leg(0, -5, 3, 2)
    holding_foot = Arm((0.15, -0.6, -1), (0, 1, 0), 12, wrist_target=("SameFoot", (0.06, 0.0, -0.06)))
    postures = [
        Posture(_draw_arms(rng), (support, Leg(rng.uniform(60, 110), 5, 5, rng.uniform(70, 120), 25)), _LEFT_FOOT),
        Posture(_draw_arms(rng), (support, Leg(rng.uniform(30, 90), 5, 10, 4, 30)), _LEFT_FOOT, (-6, 0, 0)),
        Posture(_draw_arms(rng), (Leg(0, lean - 5), Leg(10, 45, 25, 3, 30)), _LEFT_FOOT, (0, lean, 0), (0, -8, 0)),
        Posture((_draw_arms(rng)[0], holding_foot), (support, Leg(-8, 3, 0, 148, 45)), _LEFT_FOOT),
        Posture(_draw_arms(rng), (Leg(pitch, -5), Leg(-12, 0, 5, 4, 35)), _LEFT_FOOT, (pitch, 0, 0), (-12, 0, 0)),
    ]
    posture = postures[rng.integers(len(postures))]
    return [_build_stance(rng, 0), replace(posture, hold_s=2), *_vary_arms(rng, posture, 1)]


def draw_warrior(rng: _Rng) -> list[Posture]:
    """A wide stance with one bent knee, then a triangle or a side angle."""
    wide = Posture(_pair(_SIDEWAYS), (Leg(8, 32, 65), Leg(8, 30, -5)), _FEET, (5, 0, 0), (-5, 0, 0))
    front_leg = Leg(30, rng.uniform(45, 62), 62, rng.uniform(55, 80))
    warrior = replace(wide, legs=(front_leg, Leg(12, 40, -5)), root=(12, 0, 0), spine=(-12, 0, 0), head=(0, 0, 60))
    roll = rng.uniform(20, 40)
    legs = (Leg(25, 30 + roll, 65, float(rng.choice([3, 55]))), Leg(8, 32 - roll, -5))
    triangle = replace(wide, legs=legs, root=(10, roll, 0), spine=(0, 25, -10), head=(0, 0, -30))
    return [replace(warrior, hold_s=2), *_vary_arms(rng, warrior, 1), triangle, wide]


def draw_lunge(rng: _Rng) -> list[Posture]:
    """A split stance that sinks, on a straight rear leg or down to the rear knee."""
    contacts = _LEFT_FOOT | {"RightToes": 0.0}
    high = Posture(_draw_arms(rng), (Leg(38, 2, 3, 15), Leg(-20, 2, 3, 10)), contacts, (10, 0, 0), (-8, 0, 0))
    rear_leg = Leg(-8, 2, 3, 85, -10) if rng.random() < 0.6 else Leg(-25, 2, 3, 12, -15)
    low = replace(high, legs=(Leg(rng.uniform(75, 100), 2, 3, 85), rear_leg), root=(rng.uniform(8, 25), 0, 0))
    return [replace(high, hold_s=0.3), low, *_vary_arms(rng, low, 1), high]


def draw_side_lunge(rng: _Rng) -> list[Posture]:
    """A wide stance with the weight over one bent leg."""
    wide = Posture(_draw_arms(rng), _pair(Leg(0, 26, 15)), _FEET, hold_s=0.3)
    depth = rng.uniform(0.6, 1)
    legs = (Leg(105 * depth, 22, 10, 105 * depth, -25), Leg(45 * depth, 45, 10))
    low = replace(wide, legs=legs, root=(35 * depth, 0, 0), is_balanced=False, hold_s=1)
    return [wide, low, wide, replace(low, legs=legs[::-1])]


def draw_trunk_stretch(rng: _Rng) -> list[Posture]:
    """Side bends, twists and back bends."""
    stance = _build_stance(rng, 16)
    keys = [stance]
    for sign in (1, -1, 1):
        amount = sign * rng.uniform(0.5, 1)
        bending_arms = (_ON_HIP, Arm((-0.1, 0.15, 1), (-1, -0.3, 0), 25))[::sign]
        stretches = [
            replace(stance, arms=(bending_arms[0], bending_arms[1]), spine=(0, 40 * amount, 0)),
            replace(stance, arms=_draw_arms(rng), spine=(0, 0, 45 * amount), head=(0, 0, 35 * amount)),
            replace(stance, arms=_draw_arms(rng), spine=(-35 * abs(amount), 0, 0), head=(-20, 0, 0)),
        ]
        keys.append(stretches[rng.choice(3, p=[0.5, 0.3, 0.2])])
    return keys


def draw_toe_touch(rng: _Rng) -> list[Posture]:
    """A forward fold on straight legs, through a flat back."""
    stance = _build_stance(rng, 18)
    pitch = rng.uniform(55, 100)
    leg = replace(stance.legs[0], flexion=pitch + 6, knee=rng.uniform(1, 12))
    reaching = Arm((0.05, 1, 0.6), (-0.7, -0.3, 0.6), 10, 50)
    fold = Posture(_pair(reaching), _pair(leg), _FEET, (pitch, 0, 0), (rng.uniform(35, 60), 0, 0), (10, 0, 0))
    flat_leg = replace(leg, flexion=0.8 * pitch + 6)
    flat = Posture(_draw_arms(rng), _pair(flat_leg), _FEET, (0.8 * pitch, 0, 0), (5, 0, 0), (-25, 0, 0))
    return [replace(stance, arms=_draw_arms(rng)), replace(fold, transition_s=1.8), flat, stance]


def draw_squat(rng: _Rng) -> list[Posture]:
    """Squats of any depth and width."""
    stance = _build_stance(rng, 16)
    width = stance.legs[0].abduction
    arms = _draw_arms(rng)
    stance = replace(stance, arms=arms if rng.random() < 0.6 else stance.arms, hold_s=0.25, transition_s=1)
    keys = []
    for depth in rng.uniform(0.5, 1.05) + rng.normal(0, 0.05, 2):
        leg = Leg(122 * depth, width + 14 * depth, 8, 130 * depth, -32 * depth)
        posture = (28 * depth, 0, 0), (rng.uniform(0, 22) * depth, 0, 0), (-25 * depth, 0, 0)
        keys += [stance, Posture(arms, _pair(leg), _FEET, *posture, transition_s=1, hold_s=float(rng.choice([0.1, 1])))]
    return [*keys, stance]


def _build_plank(rng: _Rng) -> Posture:
    arm = Arm((rng.uniform(0.05, 0.3), 1, -0.3), (-0.5, 0, 0.9), 5, 70, -70)
    legs = _pair(Leg(4, rng.uniform(-1, 5), 0, 3, -10))
    return Posture(_pair(arm), legs, {"Hand": 0, "Toes": 0}, (72, 0, 0), head=(-12, 0, 0), is_balanced=False)


def draw_push_up(rng: _Rng) -> list[Posture]:
    """Push-ups from the toes or the knees."""
    top = replace(_build_plank(rng), transition_s=0.8, hold_s=0.25)
    if rng.random() < 0.2:
        top = replace(top, legs=_pair(Leg(8, 1, 0, 70, 30)), contacts={"Hand": 0, "LowerLeg": 0}, root=(63, 0, 0))
    arm = Arm((rng.uniform(0.4, 1), -0.25, -0.7), (-0.1, 1, 0.1), rng.uniform(90, 115), 70, -65)
    bottom = replace(top, arms=_pair(arm), root=(85, 0, 0), hold_s=0.1)
    return [top, bottom, top, bottom, top, bottom, top]


def draw_plank(rng: _Rng) -> list[Posture]:
    """A plank, and two of: downward dog, upward dog, forearm plank, side plank and a tucked knee."""
    plank = _build_plank(rng)
    dog_arm = Arm((0.15, 0.25, 1), (-0.8, -0.6, 0), 4, 60, -45)
    forearm = Arm((0.05, 1, -0.15), (-0.15, 0, 1), 90, 40)
    side_arms = (Arm((1, 0.1, -0.35), (0, 1, 0), 4, 0, -70), _SIDEWAYS)
    side_plank = replace(plank, arms=side_arms, root=(70, 0, 0), contacts={"LeftHand": 0, "LeftToes": 0})
    variants = [
        replace(plank, arms=_pair(dog_arm), legs=_pair(Leg(88, 1, 0, 4, -25)), root=(125, 0, 0), spine=(10, 0, 0)),
        replace(
            plank,
            arms=_pair(replace(plank.arms[0], direction=(0.1, 0.5, -1))),
            legs=_pair(Leg(-18, 1, 0, 3, 30)),
            root=(60, 0, 0),
            spine=(-38, 0, 0),
        ),
        replace(plank, arms=_pair(forearm), root=(82, 0, 0), contacts={"LowerArm": 0, "Toes": 0}),
        replace(plank, legs=(plank.legs[0], Leg(105, 5, 0, 125, 20)), contacts={"Hand": 0, "LeftToes": 0}),
        replace(side_plank, legs=(Leg(3, 0, 0), Leg(10, -8, 0)), root=(0, 70, -90), transition_s=1.8),
    ]
    first, second = rng.choice(len(variants), 2, replace=False)
    return [replace(variants[first], hold_s=1.5), plank, replace(variants[second], hold_s=1.5)]


def draw_all_fours(rng: _Rng) -> list[Posture]:
    """On hands and knees: a round back, a hollow back, opposite limbs extended, and sitting back on the heels."""
    arm, leg = Arm((0.1, 1, -0.1), (-0.5, 0, 0.9), 6, 70, -75), Leg(80, 3, 0, 90, 50)
    contacts = {"Hand": 0.0, "LowerLeg": 0.0, "Toes": 0.0}
    table = Posture(_pair(arm), _pair(leg), contacts, (80, 0, 0), is_balanced=False, hold_s=0.4)
    variants = [
        replace(table, legs=_pair(replace(leg, flexion=55)), root=(55, 0, 0), spine=(45, 0, 0), head=(30, 0, 0)),
        replace(table, legs=_pair(replace(leg, flexion=95)), root=(95, 0, 0), spine=(-25, 0, 0), head=(-35, 0, 0)),
        replace(
            table,
            arms=(arm, _OVERHEAD),
            legs=(Leg(-5, 2, 0, 4, 25), leg),
            contacts={"LeftHand": 0, "RightLowerLeg": 0, "RightToes": 0},
        ),
        replace(
            table,
            arms=_pair(Arm((0.2, 0.3, 1), (-0.8, -0.6, 0), 8, 60, -15)),
            legs=_pair(Leg(125, 10, 0, 148, 55)),
            root=(68, 0, 0),
            spine=(45, 0, 0),
        ),
    ]
    first, second = rng.choice(len(variants), 2, replace=False)
    return [replace(variants[first], hold_s=1), table, replace(variants[second], hold_s=1.5)]


def _build_supine(rng: _Rng) -> Posture:
    arm = Arm((rng.uniform(0.2, 0.6), -0.12, -1), (-0.5, 1, 0), 10, 45)
    legs = _pair(Leg(50, rng.uniform(1, 8), 0, 105, 30))
    return Posture(_pair(arm), legs, _BACK | _FEET, (-90, 0, 0), is_balanced=False, hold_s=0.3)


def draw_sit_up(rng: _Rng) -> list[Posture]:
    """Sit-ups or crunches."""
    arms = (_CROSSED, _pair(_BEHIND_HEAD), _pair(Arm((0.2, 0.6, -1), (-0.3, 1, 0.3), 8)))[rng.integers(3)]
    down = replace(_build_supine(rng), arms=arms, transition_s=0.9)
    rise = float(rng.choice([8, 40, 60]))
    legs = _pair(replace(down.legs[0], flexion=50 + rise))
    up = replace(down, legs=legs, contacts={"UpperLeg": 0.0} | _FEET, root=(rise - 90, 0, 0), spine=(40, 0, 0))
    return [down, replace(up, head=(15, 0, 0))] * 2 + [down]


def draw_bridge(rng: _Rng) -> list[Posture]:
    """A shoulder bridge, also on one leg."""
    down = _build_supine(rng)
    leg = replace(down.legs[0], flexion=rng.uniform(-8, 12), knee=95, plantar_flexion=15)
    arms = _pair(replace(down.arms[0], direction=(0.3, -0.45, -1)))
    contacts = {"UpperArm": 0.03, "Head": 0.0}
    up = replace(down, arms=arms, legs=_pair(leg), contacts=contacts | _FEET, root=(-118, 0, 0), head=(40, 0, 0))
    one_leg = replace(up, legs=(leg, Leg(rng.uniform(0, 70), 0, 0, 4, 25)), contacts=contacts | _LEFT_FOOT)
    return [down, replace(up, hold_s=1), one_leg if rng.random() < 0.5 else down, up]


def draw_lying(rng: _Rng) -> list[Posture]:
    """Lying on the back, the front or a side, and raising the legs or the chest."""
    leg = Leg(-2, rng.uniform(0, 10), 20, 4, 30)
    supine = replace(_build_supine(rng), legs=_pair(leg), contacts=_BACK | {"Heel": 0.0}, hold_s=1.5)
    variant = rng.integers(3)
    if variant == 0:
        raised = Leg(rng.uniform(30, 95), 2, 0, float(rng.choice([4, 90])), 25)
        one_leg = replace(supine, legs=(leg, raised), contacts=_BACK | {"LeftHeel": 0.0})
        return [supine, one_leg, replace(supine, arms=_draw_arms(rng), legs=_pair(raised), contacts=_BACK)]
    if variant == 1:
        arms = _pair(Arm((1, 0.15, rng.uniform(-0.7, 0.7)), (0, 0.1, 1), 100, 70))
        contacts = {"UpperLeg": 0.0, "LowerLeg": 0.0}
        legs = _pair(Leg(5, 4, 0, 10, 55))
        prone = replace(supine, arms=arms, legs=legs, contacts=contacts | {"UpperChest": 0}, root=(90, 0, 0))
        arms = _pair(Arm((0.2, 1, -0.4), (-0.15, 0.4, 1), 85, 60))
        legs = (legs[0], Leg(-5, 4, 0, rng.uniform(10, 110), 45))
        sphinx = replace(prone, arms=arms, legs=legs, contacts=contacts | {"LowerArm": 0}, spine=(-35, 0, 0))
        return [replace(prone, head=(-10, 0, 60)), replace(sphinx, root=(78, 0, 0), head=(-25, 0, 0)), prone]
    flexion = rng.uniform(5, 70)
    leg = Leg(flexion, 0, 0, 1.3 * flexion, 20)
    arms = (Arm((0, 1, 0.5), (0, -0.3, 1), 80), _ON_HIP)
    contacts = {"LeftUpperLeg": 0.0, "LeftUpperArm": 0.0, "LeftLowerLeg": 0.0}
    side = replace(supine, arms=arms, legs=(leg, replace(leg, abduction=-8)), contacts=contacts, root=(0, 82, 0))
    return [side, replace(side, legs=(leg, Leg(5, rng.uniform(20, 45), 5)), hold_s=0.4), side]


def draw_floor_sitting(rng: _Rng) -> list[Posture]:
    """Sitting cross-legged, with the legs straight or spread, or with the knees up."""
    seat = {"UpperLeg": 0.0}
    crossed = (
        Leg(85, 42, 68, 135, 25, ("Hips", (-0.07, -0.36, 0.06))),
        Leg(85, 42, 72, 148, 25, ("Hips", (-0.07, -0.23, 0.02))),
    )
    variants = [
        (crossed, seat | {"Foot": 0.01}),
        (crossed, seat | {"Foot": 0.01}),
        (_pair(Leg(68, rng.uniform(0, 40), 12, 4, 15)), seat | {"Heel": 0.0}),
        (_pair(Leg(112, 8, 0, rng.uniform(95, 130), 25)), seat | _FEET),
    ]
    legs, contacts = variants[rng.integers(len(variants))]
    sitting = Posture(_pair(_ON_THIGH), legs, contacts, (-18, 0, 0), (24, 0, 0), is_balanced=False, hold_s=2)
    spine = (rng.uniform(20, 60), rng.normal(0, 15), rng.normal(0, 18))
    return [sitting, *_vary_arms(rng, sitting, 1), replace(sitting, arms=_draw_arms(rng), spine=spine)]


def draw_chair_sitting(rng: _Rng) -> list[Posture]:
    """Standing up from a chair, after leaning or moving the arms."""
    leg = Leg(75, rng.uniform(2, 18), 0, rng.uniform(80, 105), -5)
    contacts = _FEET | {"UpperLeg": rng.uniform(0.36, 0.47)}
    spine = (rng.uniform(5, 28), 0, 0)
    seated = Posture(_pair(_ON_THIGH), _pair(leg), contacts, (-12, 0, 0), spine, is_balanced=False, hold_s=1.5)
    legs = _pair(replace(leg, flexion=110, plantar_flexion=-15))
    rising = Posture(seated.arms, legs, _FEET, (35, 0, 0), (20, 0, 0), (-25, 0, 0), transition_s=0.8, hold_s=0)
    return [*_vary_arms(rng, seated), seated, rising, replace(_build_stance(rng), transition_s=0.8)]


def draw_kneeling(rng: _Rng) -> list[Posture]:
    """Kneeling on the heels, upright, or on one knee."""
    contacts = {"LowerLeg": 0.0, "Toes": 0.0}
    ankle = float(rng.choice([55, -15]))
    low = Posture(_pair(_ON_THIGH), _pair(Leg(65, 5, 0, 152, ankle)), contacts, (-3, 0, 0), (8, 0, 0))
    high = replace(low, arms=_draw_arms(rng), legs=_pair(Leg(0, 3, 0, 95, ankle)), spine=(0, 0, 0), is_balanced=False)
    contacts = _LEFT_FOOT | {"RightLowerLeg": 0.0, "RightToes": 0.0}
    half = replace(high, arms=_draw_arms(rng), legs=(Leg(88, 5, 0, 90), high.legs[1]), contacts=contacts)
    return [replace(low, is_balanced=False), high, *_vary_arms(rng, half if rng.random() < 0.5 else high)]


def draw_pull_up(rng: _Rng) -> list[Posture]:
    """Hanging from a bar, with pull-ups or leg raises."""
    width = rng.uniform(0.1, 0.5)
    legs = _pair(Leg(rng.uniform(0, 25), 0, 0, float(rng.choice([8, 30, 80])), 30))
    arm = Arm((width, 0.15, 1), (-0.7, -0.7, 0), 6, 45)
    hanging = Posture(_pair(arm), legs, {"Hand": rng.uniform(2.2, 2.35)}, transition_s=1, hold_s=0.4)
    if rng.random() < 0.6:
        arm = Arm((0.3 + width, 0.6, -0.5), (0, 0.4, 1), 130, 60)
        top = replace(hanging, arms=_pair(arm), root=(-10, 0, 0), head=(-15, 0, 0), hold_s=0.15)
    else:
        legs = _pair(Leg(rng.uniform(65, 105), 0, 0, float(rng.choice([6, 100])), 25))
        top = replace(hanging, legs=legs, root=(-28, 0, 0), spine=(25, 0, 0))
    return [hanging, top, hanging, top, hanging]


def draw_vault(rng: _Rng) -> list[Posture]:
    """A takeoff, a tuck or a side swing over the hands, and a landing."""
    hands = {"Hand": rng.uniform(0.7, 1.05)}
    crouch = Posture(_pair(_FREE_ARMS[10]), _pair(Leg(75, 4, 5, 75, -25)), _FEET, (30, 0, 0), (12, 0, 0), hold_s=0.1)
    arms = _pair(Arm((0.15, 1, 0.1), (-0.5, 0, 0.9), 15, 70, -55))
    fast = replace(crouch, head=(-25, 0, 0), is_balanced=False, transition_s=0.3, hold_s=0)
    takeoff = replace(fast, arms=arms, legs=_pair(Leg(25, 2, 3, 15, 30)), contacts=hands | {"Toes": 0}, root=(45, 0, 0))
    arms = _pair(Arm((0.3, 0.9, -0.5), (-0.5, 0.4, 0.9), 8, 65, -70))
    tuck = replace(takeoff, arms=arms, legs=_pair(Leg(125, 0, 0, 135, 20)), contacts=hands, root=(55, 0, 0))
    tuck = replace(tuck, spine=(35, 0, 0), is_balanced=True)
    if rng.random() < 0.5:
        arms = (Arm((0.9, 0.3, -0.7), (0, 1, 0), 8, 20, -70), _SIDEWAYS)
        legs = (Leg(85, 0, 0, 70, 20), Leg(60, 15, 0, 30, 20))
        tuck = replace(tuck, arms=arms, legs=legs, contacts={"LeftHand": hands["Hand"]}, root=(5, 65, 0))
        tuck = replace(tuck, spine=(25, -15, 0))
    landing = replace(crouch, arms=_pair(_FORWARD), transition_s=0.45, hold_s=0.05)
    stance = replace(_build_stance(rng), transition_s=0.6, hold_s=0.2)
    return [stance, replace(crouch, transition_s=0.5), takeoff, tuck, landing, stance]


def draw_handstand(rng: _Rng) -> list[Posture]:
    """A kick up to a handstand, with straight, split or tucked legs."""
    arms = _pair(Arm((0.12, 0.2, 1), (-0.7, -0.7, 0), 4, 55, -75))
    legs = (Leg(105, 0, 0, 25, -10), Leg(20, 0, 0, 8, 30))
    kick = Posture(arms, legs, {"Hand": 0, "LeftToes": 0}, (135, 0, 0), (15, 0, 0), (-30, 0, 0), False, 0.9, 0.1)
    straight = Posture(arms, _pair(Leg(0, -1, 0, 3, 45)), {"Hand": 0}, (182, 0, 0), (-10, 0, 0), (-35, 0, 0), True, 0.9)
    variants = [
        _pair(Leg(25, 45, 20, 3, 45)),
        (Leg(60, 0, 0, 4, 45), Leg(-25, 0, 0, float(rng.choice([4, 80])), 45)),
        _pair(Leg(90, 3, 0, 120, 40)),
    ]
    return [kick, straight, replace(straight, legs=variants[rng.integers(3)]), replace(straight, hold_s=0.2), kick]


def draw_overhead_throw(rng: _Rng) -> list[Posture]:
    """An overhead serve or throw with the right arm: preparation, cocking, release and follow-through."""
    reach = rng.uniform(0, 1)  # 0 for a throw and 1 for a serve
    tempo = rng.uniform(0.85, 1.4)
    stance = Posture(
        _pair(Arm((0.1, 0.4, -1), (-0.6, 1, 0), 60)),
        (Leg(8, 12, 25, 10), Leg(0, 12, 5, 10)),
        _FEET,
        (0, 0, -55),
        head=(0, 0, 45),
        hold_s=0.3,
        transition_s=0.9,
    )
    toss = Arm((0.8 - 0.4 * reach, 0.4, 1.4 * reach), (-0.4, 0.3, 0.6), 10)
    bend = 20 + 35 * reach
    legs = (Leg(bend / 2, 14, 25, bend), Leg(bend / 2, 12, 5, bend))
    trophy = replace(stance, arms=(toss, Arm((1, -0.15, 0), (0, 0.4, 1), 95, 40)), legs=legs, transition_s=0.7)
    trophy = replace(trophy, spine=(-12, -18 * reach, -20), head=(-30 * reach, 0, 50), hold_s=0)
    cocked = Posture(
        (_GUARDING, Arm((1, 0.1, 0.3 + 0.4 * reach), (-0.2, -0.9, 0.5), 115, 20, -35)),
        (Leg(15, 8, 15, 20), Leg(-12, 12, 10, 20, 15)),
        _LEFT_FOOT | {"RightToes": 0},
        (0, 0, -25),
        (-22, 5, 0),
        (-25 * reach, 0, 20),
        False,
        0.25 * tempo,
        0,
    )
    release = replace(
        cocked, arms=(_GUARDING, Arm((0.8 - 0.3 * reach, 0.35, 0.6 + 0.5 * reach), (-0.6, -0.6, 0.5), 15, 50))
    )
    release = replace(
        release, root=(10, 5, 0), spine=(8, 20, 15), head=(-30 * reach, -10, -10), transition_s=0.13 * tempo
    )
    finish = replace(
        release, arms=(_HANGING, Arm((-0.25, 0.9, -0.6), (-1, 0, 0), 25, 60, 15)), transition_s=0.25 * tempo
    )
    finish = replace(finish, legs=(Leg(55, 0, -10, 35), Leg(0, 8, 10, 45, 15)), root=(25, 0, 15), spine=(22, 5, 25))
    swing = [trophy, cocked, release, replace(finish, head=(-25, 0, -25), hold_s=0.15)]
    return [stance, *swing, stance, *swing]


# Each exercise's function, and its number of clips.
EXERCISES: dict[str, tuple[Callable[[_Rng], list[Posture]], int]] = {
    function.__name__.removeprefix("draw_"): (function, count)
    for function, count in (
        (draw_quiet_standing, 20),
        (draw_arm_poses, 40),
        (draw_tree, 20),
        (draw_one_leg_balance, 30),
        (draw_warrior, 20),
        (draw_lunge, 20),
        (draw_side_lunge, 10),
        (draw_trunk_stretch, 20),
        (draw_toe_touch, 15),
        (draw_squat, 40),
        (draw_push_up, 15),
        (draw_plank, 20),
        (draw_all_fours, 10),
        (draw_sit_up, 10),
        (draw_bridge, 10),
        (draw_lying, 20),
        (draw_floor_sitting, 20),
        (draw_chair_sitting, 15),
        (draw_kneeling, 15),
        (draw_pull_up, 15),
        (draw_vault, 20),
        (draw_handstand, 10),
        (draw_overhead_throw, 30),
    )
}
