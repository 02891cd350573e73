"""Shape key name matching, face sources, face editing and face presets."""

import json
from dataclasses import replace

import numpy as np
import pytest
from fixtures.face_motions import add_face, add_random_face
from fixtures.motions import create_walk

from mocap_core.errors import OutputError, RigError
from mocap_core.retarget.editing import mirror_motion, resample_motion, trim_motion
from mocap_core.retarget.face_families import FACE_FAMILIES
from mocap_core.retarget.face_mapping import FaceMapping, ShapeBinding, detect_shape_mapping
from mocap_core.retarget.face_presets import read_face_preset, write_face_preset
from mocap_core.retarget.face_sources import SOURCE_REGIONS, VOWELS, compute_face_sources
from mocap_core.skeleton.face import BLENDSHAPES


def detect_sources(names):
    bindings = detect_shape_mapping({"Face": list(names)}).bindings
    assert len({binding.shape_key for binding in bindings}) == len(bindings)
    return {binding.shape_key: binding.source for binding in bindings}


def capitalize(name):
    return name[0].upper() + name[1:]


def separate_words(name, separator):
    return capitalize("".join(separator + letter if letter.isupper() else letter for letter in name))


@pytest.mark.parametrize(
    "spell",
    [
        lambda index, name: name,
        lambda index, name: name.lower(),
        lambda index, name: f"blendShape1.{name}",
        lambda index, name: f"AK_{index:02}_{capitalize(name)}",
        lambda index, name: f"A{index:02}_{separate_words(name, '_')}",
        lambda index, name: separate_words(name, " ").upper(),
        lambda index, name: name.replace("Left", "_L").replace("Right", "_R"),
        lambda index, name: name.replace("Left", ".L").replace("Right", ".R") + ".001",
        lambda index, name: f"Genesis8_1Female__facs_{('bs', 'jnt', 'ctrl')[index % 3]}_{capitalize(name)}_div2",
    ],
)
def test_all_arkit_spellings_match_and_other_shapes_are_ignored(spell):
    expected = {spell(index, name): name for index, name in enumerate(BLENDSHAPES)}
    others = ["SR_21_Jaw_Open", "SR_34_Mouth_Smile_Left", "viseme_aa", "mouthOpen", "mouthSmile", "Fcl_MTH_A", "Belly"]
    assert detect_sources([*others, *expected]) == expected


@pytest.mark.parametrize(
    ("family", "entries", "ignored"),
    [
        (
            "VRoid",
            "Fcl_MTH_A=vowelA Fcl_MTH_O=vowelO Fcl_EYE_Close_L=eyeBlinkLeft Fcl_EYE_Close_R=eyeBlinkRight "
            "Fcl_BRW_Angry=browDown",
            "Fcl_EYE_Close Fcl_ALL_Angry Fcl_MTH_Close",
        ),
        ("VRoid", "Face.M_F00_000_00_Fcl_MTH_I=vowelI Face.M_F00_000_00_Fcl_EYE_Close=eyeBlink", ""),
        ("VRM", "A=vowelA I=vowelI U=vowelU Blink_L=eyeBlinkLeft Blink_R=eyeBlinkRight", "Blink Shoe_E"),
        ("VRM", "vrc.v_aa=vowelA vrc.v_oh=vowelO blink=eyeBlink lookLeft=eyesLookLeft", "vrc.v_pp"),
        ("MMD", "あ=vowelA う=vowelU ウィンク２=eyeBlinkLeft ｳｨﾝｸ２右=eyeBlinkRight 困る=browWorried", "まばたき ▲"),
        ("MMD", "あ=vowelA まばたき=eyeBlink", "ウィンク2 照れ"),
        (
            "Character Creator",
            "Jaw_Open=jawOpen Mouth_Close=mouthClose Mouth_Pucker_Up_L=mouthPucker Mouth_Pucker_Down_R=mouthPucker "
            "Eye_L_Look_R=eyeLookInLeft Brow_Drop_R=browDownRight Eye_Blink_L=eyeBlinkLeft Mouth_L=mouthLeft",
            "V_Open Ear_Up_L",
        ),
        (
            "Daz",
            "G9__facs_bs_MouthPurseUpperLeft=mouthPucker G9__facs_bs_JawOpen=lipsOpen "
            "G9__facs_bs_BrowInnerUpLeft=browInnerUp G9__facs_bs_BrowInnerUpRight=browInnerUp",
            "G9__facs_cbs_JawOpen",
        ),
        ("Daz", "G8__eCTRLEyesClosedL=eyeBlinkLeft G8__eCTRLMouthOpen=lipsOpen G8__eCTRLLipsPucker=mouthPucker", ""),
        ("", "", "A B Muscle Key_1"),
    ],
)
def test_family_names_match(family, entries, ignored):
    expected = dict(entry.split("=") for entry in entries.split())
    names = [*ignored.split(), *expected]
    assert detect_sources(names) == expected
    assert detect_shape_mapping({"Face": names}).family == family


def test_every_table_entry_has_a_known_source():
    sources = {entry.split("=")[0].replace("*", "Left") for family in FACE_FAMILIES for entry in family.table.split()}
    assert sources <= SOURCE_REGIONS.keys() == compute_face_sources(np.zeros((1, 52))).keys()


def test_shape_is_restricted_to_the_mesh_that_has_no_better_one():
    mapping = detect_shape_mapping({"Face": [*BLENDSHAPES, "Fcl_EYE_Close"], "Lashes": ["Fcl_EYE_Close"]})
    assert [binding for binding in mapping.bindings if binding.mesh] == [
        ShapeBinding("Fcl_EYE_Close", "eyeBlink", 1, "Lashes")
    ]


def test_vrm_expressions_fill_the_regions_without_recognized_names():
    expressions = {"aa": [ShapeBinding("key 7", "", 0.8, "Face")], "blink": [ShapeBinding("key 9", "", 1, "Face")]}
    mapping = detect_shape_mapping({"Face": ["key 7", "key 9", "eyeBlinkLeft"]}, expressions)
    assert set(mapping.bindings) == {
        ShapeBinding("eyeBlinkLeft", "eyeBlinkLeft"),
        ShapeBinding("key 7", "vowelA", 0.8, "Face"),
    }


def test_vowels_sum_to_at_most_one_and_closed_lips_show_no_teeth():
    weights = np.random.default_rng(0).uniform(0, 1, (500, 52)) ** 3
    sources = compute_face_sources(weights)
    assert all(values.min() >= -1e-9 and values.max() <= 1 for values in sources.values())
    assert sum(sources[vowel] for vowel in VOWELS).max() <= 1 + 1e-9
    is_closed = sources["mouthClose"] >= sources["jawOpen"]
    assert is_closed.any()
    assert not any(sources[vowel][is_closed].any() for vowel in ("vowelA", "vowelI", "vowelE", "vowelO"))


@pytest.mark.parametrize("frame", range(10, 15))
def test_resampling_keeps_a_single_frame_blink_and_lip_closure(frame):
    pulse = np.arange(30) == frame
    motion = add_face(replace(create_walk(30), fps=60), eyeBlinkLeft=pulse, jawOpen=0.5, mouthClose=0.5 * pulse)
    sources = compute_face_sources(resample_motion(motion, 24).face.weights)
    assert (sources["eyeBlinkLeft"].max(), sources["lipsOpen"].min()) == (1, 0)
    assert abs(sources["eyeBlinkLeft"].argmax() / 24 - frame / 60) <= 0.5 / 24


def test_trimming_and_mirroring_include_the_face():
    motion = add_random_face(create_walk(20))
    np.testing.assert_array_equal(trim_motion(motion, 0.1, 0.3).face.weights, motion.face.weights[3:10])
    mirrored = mirror_motion(add_face(motion, (10, 5), mouthSmileLeft=1)).face
    assert [BLENDSHAPES[index] for index in np.flatnonzero(mirrored.weights[0])] == ["mouthSmileRight"]
    np.testing.assert_allclose(np.degrees(mirrored.gaze[0]), [[-10, 5], [-10, 5]])


def test_preset_round_trip_and_invalid_files(tmp_path):
    path = tmp_path / "face.json"
    mapping = FaceMapping("face", (ShapeBinding('あ "1"', "vowelA", 0.5, "Body"),), {"Jaw": "jaw"}, 0.4, True)
    write_face_preset(path, mapping)
    assert read_face_preset(path) == mapping
    content = json.loads(path.read_text("utf-8"))
    invalid_binding = {**content["bindings"][0], "gain": float("nan")}
    for change in ({"bindings": [invalid_binding]}, {"bones": {"Hips": "a"}}, {"gaze_scale": 9}, {"format": "other"}):
        path.write_text(json.dumps(content | change))
        with pytest.raises(RigError, match="not a Limbwise face mapping"):
            read_face_preset(path)
    with pytest.raises(OutputError):
        write_face_preset(path, mapping)
