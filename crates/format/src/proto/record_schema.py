"""Records the names and numbers of TensorFlow's messages in `schema.binpb`, which reading their text form needs."""

from pathlib import Path

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.training import checkpoint_state_pb2


def add(file: FileDescriptor, files: dict[str, FileDescriptorProto]) -> None:
    for dependency in file.dependencies:
        add(dependency, files)
    files[file.name] = FileDescriptorProto.FromString(file.serialized_pb)
    files[file.name].ClearField("options")


files: dict[str, FileDescriptorProto] = {}
for module in (saved_model_pb2, checkpoint_state_pb2):
    add(module.DESCRIPTOR, files)
Path(__file__).with_name("schema.binpb").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
