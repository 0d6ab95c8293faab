//! A guest kernel as a distribution ships it, and the initramfs that makes it run the daemon.

pub mod modules;

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hearth_guest::protocol::MODULES_PATH;
use memchr::memmem;

use crate::compression::{self, Rest};

use crate::runner::Kind;

const MAX_BYTES: u64 = 1 << 30;
const ELF: &[u8] = b"\x7fELF";
const ELF_X86_64: u16 = 62;
/// Places in a bzImage, from the kernel's x86 boot protocol.
const SETUP_SECTORS: usize = 0x1f1;
const SIGNATURE: usize = 0x202;
const VERSION_POINTER: usize = 0x20e;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
/// The most that a block of the kernel's old LZ4 format unpacks to.
const LZ4_BLOCK_BYTES: usize = 8 << 20;

pub struct Kernel {
    pub release: String,
    /// As it was given: a bzImage, or ELF.
    pub image: Vec<u8>,
    pub initramfs: Vec<u8>,
}

/// Where the host's own kernel is, if its distribution keeps that.
pub fn of_host() -> Option<PathBuf> {
    let release = crate::linux::release();
    let places = [format!("/boot/vmlinuz-{release}"), format!("/lib/modules/{release}/vmlinuz")];
    places.into_iter().map(PathBuf::from).find(|path| path.is_file())
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    Some(bytes.get(at..at + N)?.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

fn first_word(bytes: &[u8]) -> Option<String> {
    let word = str::from_utf8(bytes.split(|byte| !byte.is_ascii_graphic()).next()?).ok()?;
    (word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains('/')).then(|| word.into())
}

fn release_of(image: &[u8]) -> Result<String> {
    let release = if image.starts_with(ELF) {
        ensure!(number::<2>(image, 18) == Some(ELF_X86_64.into()), "it is not built for x86-64");
        const BANNER: &[u8] = b"Linux version ";
        memmem::find_iter(image, BANNER).find_map(|at| first_word(&image[at + BANNER.len()..]))
    } else if image.get(SIGNATURE..SIGNATURE + 4) == Some(b"HdrS") {
        number::<2>(image, VERSION_POINTER).and_then(|at| first_word(image.get(at + 0x200..)?))
    } else {
        None
    };
    release.context("it is not a Linux kernel for x86-64, as a bzImage (vmlinuz) or as ELF (vmlinux)")
}

impl Kernel {
    pub fn read(path: &Path, kind: Kind) -> Result<Self> {
        let path = path.canonicalize()?;
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a file");
        ensure!(metadata.len() <= MAX_BYTES, "it is larger than the limit of 1 GiB");
        let image = fs::read(&path)?;
        let release = release_of(&image)?;
        let initramfs = initramfs(&modules::load(&path, &release, kind)?)?;
        Ok(Self { release, image, initramfs })
    }

    /// Firecracker boots only this form.
    pub fn into_elf(self) -> Result<Vec<u8>> {
        let image = self.image;
        if image.starts_with(ELF) {
            return Ok(image);
        }
        let payload = || {
            let start =
                (number::<1>(&image, SETUP_SECTORS)? + 1) * 512 + number::<4>(&image, PAYLOAD_OFFSET)?;
            image.get(start..start + number::<4>(&image, PAYLOAD_LENGTH)?)
        };
        let elf = decompress(payload().context("it is cut short")?)?;
        ensure!(elf.starts_with(ELF), "it is compressed with none of gzip, LZ4, XZ and zstd");
        Ok(elf)
    }
}

/// Goes by the first bytes, and ignores what follows the stream. What is not compressed comes back as it is.
fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    // Only the kernel's build still writes this form of LZ4.
    if let [0x02, 0x21, 0x4c, 0x18, blocks @ ..] = bytes {
        return decompress_lz4(blocks);
    }
    let reader = compression::decompress(bytes, Rest::Ignored)?;
    let mut plain = Vec::new();
    reader.take(MAX_BYTES).read_to_end(&mut plain).context("it is damaged")?;
    Ok(plain)
}

fn decompress_lz4(mut blocks: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    let mut buffer = vec![0; LZ4_BLOCK_BYTES];
    // The last four bytes are the whole length, and no block follows them.
    while let Some((length, rest @ [_, ..])) = blocks.split_first_chunk() {
        let Some((block, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize) else {
            bail!("it is cut short")
        };
        let count = lz4_flex::block::decompress_into(block, &mut buffer).context("it is damaged")?;
        plain.extend_from_slice(&buffer[..count]);
        blocks = rest;
    }
    Ok(plain)
}

fn initramfs(modules: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    use cpio::newc::{Builder, trailer};
    let mut archive = Vec::new();
    let mut add = |entry: Builder, bytes: &[u8]| {
        let mut writer = entry.write(&mut archive, bytes.len() as u32);
        writer.write_all(bytes).and_then(|()| writer.finish().map(drop))
    };
    for folder in ["/dev", MODULES_PATH] {
        add(Builder::new(folder).mode(libc::S_IFDIR | 0o755), &[])?;
    }
    add(Builder::new("/dev/console").mode(libc::S_IFCHR | 0o600).rdev_major(5).rdev_minor(1), &[])?;
    add(Builder::new("/init").mode(libc::S_IFREG | 0o555), crate::guest::DAEMON)?;
    for (index, (name, bytes)) in modules.iter().enumerate() {
        add(Builder::new(&format!("{MODULES_PATH}/{index:02}-{name}")).mode(libc::S_IFREG | 0o444), bytes)?;
    }
    trailer(archive)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn each_compression_that_distributions_use_is_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = b"\xe8\x01\x02\x00\x00 a kernel".repeat(1 << 20);
        fs::write(&file, &text).unwrap();
        for command in ["gzip -1", "zstd -1", "xz -1 --check=crc32 --x86 --lzma2=preset=0", "lz4 -l"] {
            let mut packed = Command::new("sh")
                .args(["-c", command])
                .stdin(file.reopen().unwrap())
                .output()
                .unwrap()
                .stdout;
            // As the kernel's build does.
            packed.extend((text.len() as u32).to_le_bytes());
            assert!(decompress(&packed).unwrap() == text, "{command}");
        }
    }

    #[test]
    fn no_file_makes_the_reader_panic() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let mut image: Vec<u8> = (0..random.usize(0x206..0x900))
                .map(|_| [0, 0, 1, b'6', random.u8(..)][random.usize(..5)])
                .collect();
            image[SIGNATURE..SIGNATURE + 4].copy_from_slice(b"HdrS");
            let _ = release_of(&image);
            assert!(Kernel { release: String::new(), image, initramfs: Vec::new() }.into_elf().is_err());
        }
    }
}
