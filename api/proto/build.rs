fn main() -> std::io::Result<()> {
    // The protoc of Ubuntu 22.04 needs the flag, and later ones ignore it.
    tonic_prost_build::configure()
        .protoc_arg("--experimental_allow_proto3_optional")
        .bytes(".")
        .compile_protos(&["proto/agent.proto"], &["proto"])
}
