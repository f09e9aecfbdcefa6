"""The fields of TensorFlow's messages that running a graph needs."""

from opsmith.formats.messages import Schema

_TYPES = """FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16 QINT16 QUINT16
    UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ
    FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2"""

TYPE_NAMES = dict(enumerate(_TYPES.split(), 1))
REFERENCE = 100  # added to a type's number for a tensor that can be assigned to

SCHEMA = Schema(
    {
        "GraphDef": "1:node:[NodeDef] 2:library:Library 3:version:i32 4:versions:Versions",
        "Versions": "1:producer:i32 2:min_consumer:i32",
        "NodeDef": "1:name:str 2:op:str 3:input:[str] 4:device:str 5:attr:[Attribute]",
        "Attribute": "1:key:str 2:value:AttrValue",
        "AttrValue": """1:list:ListValue 2:s:bytes 3:i:i64 4:f:f32 5:b:bool 6:type:DataType 7:shape:Shape
            8:tensor:Tensor 9:placeholder:str 10:func:Call""",
        "ListValue": """2:s:[bytes] 3:i:[i64] 4:f:[f32] 5:b:[bool] 6:type:[DataType] 7:shape:[Shape] 8:tensor:[Tensor]
            9:func:[Call]""",
        "Call": "1:name:str",
        "Shape": "2:dim:[Dimension] 3:unknown_rank:bool",
        "Dimension": "1:size:i64",
        "Tensor": """1:dtype:DataType 2:tensor_shape:Shape 4:tensor_content:bytes 5:float_val:[f32] 6:double_val:[f64]
            7:int_val:[i32] 8:string_val:[bytes] 10:int64_val:[i64] 11:bool_val:[bool] 13:half_val:[i32]
            16:uint32_val:[u32] 17:uint64_val:[u64]""",
        "Library": "1:function:[FunctionDef]",
        "FunctionDef": "1:signature:Signature 3:node_def:[NodeDef] 4:ret:[Return]",
        "Signature": "1:name:str 2:input_arg:[Argument] 3:output_arg:[Argument]",
        "Argument": "1:name:str 3:type:DataType",
        "Return": "1:key:str 2:value:str",
    },
    {
        "DataType": " ".join(
            [
                "DT_INVALID",
                *(f"DT_{name}" for name in TYPE_NAMES.values()),
                *(f"DT_{name}_REF={number + REFERENCE}" for number, name in TYPE_NAMES.items()),
            ]
        )
    },
)
