"""FFmpeg filters that convert PQ and HLG video to SDR BT.709.

PyAV's wheel has no zscale. swscale's own conversion takes seconds to initialise, and either clips at
reference white or darkens the midtones, so the curves are lookup tables.
"""

import av

REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
HEADROOM = 8  # the largest intermediate linear value, in multiples of reference white
KNEE = 0.75  # linear light is unchanged below this fraction of reference white, and compressed above it
_BT2020 = 9  # AVCOL_PRI_BT2020 and AVCOL_SPC_BT2020_NCL
_UNSPECIFIED = 2

# Display light in nits from `val`, by AVColorTransferCharacteristic (ITU-R BT.2100).
_NITS_EXPRESSIONS = {
    16: "st(0,pow(val/65535,1/78.84375));"
    "st(0,10000*pow(max(ld(0)-0.8359375,0)/(18.8515625-18.6875*ld(0)),1/0.1593017578125))",
    # HLG on a 1000-nit display, with the system gamma applied to each channel.
    18: "st(0,val/65535);"
    "st(0,1000*pow(if(lte(ld(0),0.5),ld(0)*ld(0)/3,(exp((ld(0)-0.55991073)/0.17883277)+0.28466892)/12),1.2))",
}
_BT2020_TO_BT709 = (
    "colorchannelmixer=rr=1.6605:rg=-0.5876:rb=-0.0728:gr=-0.1246:gg=1.1329:gb=-0.0083"
    ":br=-0.0182:bg=-0.1006:bb=1.1187"
)
_SDR_EXPRESSION = (
    f"st(0,val/65535*{HEADROOM});st(1,max(ld(0)-{KNEE},0));"
    f"65535*pow(min(ld(0),{KNEE})+{1 - KNEE}*ld(1)/(ld(1)+{1 - KNEE}),1/2.4)"
)


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in _NITS_EXPRESSIONS


def build_tone_mapping_filters(frame: av.VideoFrame) -> list[str]:
    """Return the filters that convert the HDR `frame` to limited-range BT.709 yuv420p."""
    linear_expression = (
        f"{_NITS_EXPRESSIONS[frame.color_trc]};65535*min(ld(0)/{REFERENCE_WHITE_NITS * HEADROOM},1)"
    )
    return [
        "scale=in_color_matrix=bt2020" if frame.colorspace == _UNSPECIFIED else "scale",
        "format=gbrp16le",
        _build_lookup_filter(linear_expression),
        *([_BT2020_TO_BT709] if frame.color_primaries in (_BT2020, _UNSPECIFIED) else []),
        _build_lookup_filter(_SDR_EXPRESSION),
        "setparams=color_primaries=bt709:color_trc=bt709",
        "scale=out_range=tv:out_color_matrix=bt709",
        "format=yuv420p",
        "sidedata=mode=delete",  # an encoder would copy the HDR mastering metadata
    ]


def _build_lookup_filter(expression: str) -> str:
    return "lutrgb=" + ":".join(f"{channel}='{expression}'" for channel in "rgb")
