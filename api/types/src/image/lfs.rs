//! Git LFS keeps a small pointer in a repository, in place of a large file. Hearth never takes the one for the other.

/// By the specification, a pointer is smaller than this.
const POINTER_BYTES: usize = 1024;

pub fn is_pointer(file: &[u8]) -> bool {
    file.len() < POINTER_BYTES
        && file.starts_with(b"version https://git-lfs.github.com/spec/v1")
        && file.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"oid sha256:"))
}
