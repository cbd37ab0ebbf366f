"""The GenICam descriptions of the test camera and of its featureless GenTL modules."""

REGISTERS = ["Width", "Height", "PixelFormat", "PayloadSize", "LineRate", "Encoder", "Acquire", "ChunkMode", "Gain"]


def description(nodes=""):
    return f"""<?xml version="1.0" encoding="utf-8"?>
<RegisterDescription xmlns="http://www.genicam.org/GenApi/Version_1_1" ModelName="TestLineCamera"
    VendorName="stripscan" StandardNameSpace="None" SchemaMajorVersion="1" SchemaMinorVersion="1"
    SchemaSubMinorVersion="0" MajorVersion="1" MinorVersion="0" SubMinorVersion="0"
    ProductGuid="5f0c1a52-0000-4000-8000-000000000001" VersionGuid="5f0c1a52-0000-4000-8000-000000000002">
  <Category Name="Root"/>
  <Port Name="Device"/>
  {nodes}
</RegisterDescription>
"""


def register(name, access="RO", cache="WriteThrough"):
    return f"""<IntReg Name="{name}Register">
    <Address>{8 * REGISTERS.index(name)}</Address><Length>8</Length><AccessMode>{access}</AccessMode>
    <pPort>Device</pPort><Cachable>{cache}</Cachable><Sign>Signed</Sign><Endianess>LittleEndian</Endianess>
  </IntReg>"""


def enumeration(name, entries, value="<Value>0</Value>", lock=""):
    entries = "".join(f'<EnumEntry Name="{entry}"><Value>{code}</Value></EnumEntry>' for entry, code in entries.items())
    return f'<Enumeration Name="{name}">{lock}{entries}{value}</Enumeration>'


def command(name, value):
    return f'<Command Name="{name}"><pValue>AcquireRegister</pValue><CommandValue>{value}</CommandValue></Command>'


def camera_description(pixel_format, code):
    integers = {"Width": "Width", "Height": "Height", "PayloadSize": "PayloadSize", "EncoderValue": "Encoder"}
    nodes = [register(name) for name in REGISTERS[:6]]
    nodes += [register("Acquire", "WO"), register("ChunkMode", "RW"), register("Gain", "RW", "NoCache")]
    nodes += [f'<Integer Name="{name}"><pValue>{to}Register</pValue></Integer>' for name, to in integers.items()]
    nodes += [
        '<Integer Name="GainRaw"><pValue>GainRegister</pValue></Integer>',
        '<Float Name="ExposureTime"><Value>20</Value><Min>1</Min><Max>1000</Max></Float>',
        '<Float Name="AcquisitionLineRate"><pValue>LineRateRegister</pValue></Float>',
        enumeration("PixelFormat", {pixel_format: code}, "<pValue>PixelFormatRegister</pValue>"),
        enumeration("AcquisitionMode", {"SingleFrame": 0, "Continuous": 1}),
        command("AcquisitionStart", 1),
        command("AcquisitionStop", 0),
        # TriggerMode can be written only after TriggerSelector, so that order matters.
        enumeration("TriggerSelector", {"FrameStart": 1, "LineStart": 0}, "<pValue>FrameSelected</pValue>"),
        '<Integer Name="FrameSelected"><Value>1</Value></Integer>',
        enumeration("TriggerMode", {"On": 0, "Off": 1}, lock="<pIsLocked>FrameSelected</pIsLocked>"),
        '<Boolean Name="ChunkModeActive"><pValue>ChunkModeRegister</pValue></Boolean>',
        '<Port Name="EncoderChunk"><ChunkID>E1</ChunkID></Port>',
        """<IntReg Name="ChunkEncoderValue">
    <Address>0</Address><Length>4</Length><AccessMode>RO</AccessMode><pPort>EncoderChunk</pPort>
    <Cachable>NoCache</Cachable><Sign>Unsigned</Sign><Endianess>LittleEndian</Endianess>
  </IntReg>""",
    ]
    return description("\n  ".join(nodes))
