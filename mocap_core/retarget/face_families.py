"""Shape key names of the common face rigs.

A family's table has entries `source=name`. `*` is the placeholder for the side, in the source too; in a name only, it
selects the shapes of both sides. `+` joins shapes that are driven together, `|` separates alternatives in order of
preference, and `:` precedes a gain. Matching ignores case and punctuation.
"""

from typing import NamedTuple

from ..skeleton.face import BLENDSHAPES
from .face_sources import BILATERAL_SOURCES


class FaceFamily(NamedTuple):
    name: str
    table: str
    allows_prefix: bool = True  # False for names that are too short to be recognized as a suffix
    gaze_scale: float = 1.0  # the eye bones' rotation as a fraction of the performer's


_STYLIZED_GAZE_SCALE = 0.35  # the flat eyes of anime characters leave their sockets beyond about 10 degrees
_ARKIT_TABLE = " ".join(
    [
        *(f"{name}*={name}*|*{name} {name}={name}" for name in BILATERAL_SOURCES),
        *(f"{name}={name}|{name}*" for name in BLENDSHAPES if not name.endswith(("Left", "Right"))),
        "jawLeft=jawLeft|jawL jawRight=jawRight|jawR mouthLeft=mouthLeft|mouthL mouthRight=mouthRight|mouthR",
    ]
)
# Families with more detailed shapes come first, and win a tie.
FACE_FAMILIES = (
    FaceFamily("ARKit", _ARKIT_TABLE),
    FaceFamily(
        "Character Creator",
        _ARKIT_TABLE
        + """
        eyeLookUp*=Eye_*_Look_Up eyeLookDown*=Eye_*_Look_Down eyeLookOutLeft=Eye_L_Look_L eyeLookInLeft=Eye_L_Look_R
        eyeLookOutRight=Eye_R_Look_R eyeLookInRight=Eye_R_Look_L
        browInnerUp=Brow_Raise_Inner_* browOuterUp*=Brow_Raise_Outer_* browDown*=Brow_Drop_*
        cheekSquint*=Cheek_Raise_* cheekPuff=Cheek_Blow_* noseSneer*=Nose_Flank_Raise_*
        jawOpen=Merged_Open_Mouth|Mouth_Open mouthFunnel=Mouth_Funnel_Up_*+Mouth_Funnel_Down_*|Mouth_Pucker_Open
        mouthPucker=Mouth_Pucker_Up_*+Mouth_Pucker_Down_* mouthStretch=Mouth_Widen
        mouthRollLower=Mouth_Roll_In_Lower_*|Mouth_Roll_In_Lower|Mouth_Bottom_Lip_Under
        mouthRollUpper=Mouth_Roll_In_Upper_*|Mouth_Roll_In_Upper|Mouth_Top_Lip_Under
        mouthLowerDown*=Mouth_Down_Lower_* mouthUpperUp*=Mouth_Up_Upper_*|Mouth_Snarl_Upper_*
        """,
    ),
    FaceFamily(
        "Daz",
        _ARKIT_TABLE
        + """
        eyeWide*=EyelidOpenUpper*+EyelidOpenLower* mouthClose=MouthCloseUpper*+MouthCloseLower*
        mouthFunnel=MouthFunnelUpper*+MouthFunnelLower* mouthPucker=MouthPurseUpper*+MouthPurseLower*
        mouthPress*=MouthPressUpper*+MouthPressLower*
        """,
    ),
    FaceFamily(
        "Daz",
        """
        eyeBlink*=eCTRLEyesClosed* eyeBlink=eCTRLEyesClosed eyeSquint*=eCTRLEyesSquint* cheekSquint*=eCTRLCheekEyeFlex*
        browOuterUp*=eCTRLBrowOuterUpDown* browInnerUp=eCTRLBrowInnerUpDown browDown=eCTRLBrowSqueeze
        jawOpen=eCTRLMouthOpen mouthPucker=eCTRLLipsPucker mouthFunnel=eCTRLLipsPuckerWide cheekPuff=eCTRLCheeksBalloon
        mouthSmile*=eCTRLMouthSmileSimple* mouthSmile=eCTRLMouthSmileSimple|eCTRLMouthSmile mouthFrown=eCTRLMouthFrown
        noseSneer=eCTRLNoseWrinkle
        """,
    ),
    FaceFamily(
        "VRoid",
        """
        vowelA=MTH_A vowelI=MTH_I vowelU=MTH_U vowelE=MTH_E vowelO=MTH_O mouthSmile=MTH_Fun mouthFrown=MTH_Angry
        eyeBlink*=EYE_Close_* eyeBlink=EYE_Close eyeWide=EYE_Spread|EYE_Surprised:0.5
        browUp=BRW_Surprised browDown=BRW_Angry browWorried=BRW_Sorrow
        """,
        gaze_scale=_STYLIZED_GAZE_SCALE,
    ),
    FaceFamily(
        "MMD",
        """
        vowelA=あ vowelI=い vowelU=う vowelE=え vowelO=お mouthSmile=口角上げ|にやり|にっこり mouthFrown=口角下げ|∧:0.5
        eyeBlinkLeft=ウィンク2|ウインク2 eyeBlinkRight=ウィンク2右|ウインク2右 eyeBlink=まばたき eyeWide=びっくり
        browUp=上 browDown=怒り|真面目|下 browWorried=困る
        """,
        allows_prefix=False,
        gaze_scale=_STYLIZED_GAZE_SCALE,
    ),
    FaceFamily(
        "VRM",
        """
        vowelA=aa|A|viseme_aa|v_aa vowelI=ih|I|viseme_I|v_ih vowelU=ou|U|viseme_U|v_ou vowelE=ee|E|viseme_E|v_e
        vowelO=oh|O|viseme_O|v_oh mouthSmile=relaxed:0.7|Fun:0.7|happy:0.5|Joy:0.5 mouthFrown=sad:0.5|Sorrow:0.5
        eyeBlink*=blink* eyeBlink=blink browDown=angry:0.5
        eyeLookUp=lookUp eyeLookDown=lookDown eyesLookLeft=lookLeft eyesLookRight=lookRight
        """,
        allows_prefix=False,
        gaze_scale=_STYLIZED_GAZE_SCALE,
    ),
    FaceFamily(
        "Generic",
        """
        jawOpen=MouthOpen|OpenMouth mouthSmile*=Smile* mouthSmile=Smile mouthFrown*=Frown* mouthFrown=Frown
        mouthPucker=Pucker|MouthNarrow* eyeBlink*=Blink*|EyeClosed* eyeBlink=Blink|EyesClosed eyeWide*=EyesWide*
        eyeSquint*=Squint* browOuterUp*=BrowsUp* browDown*=BrowsDown* browUp=BrowsUp browDown=BrowsDown
        """,
        allows_prefix=False,
    ),
)
