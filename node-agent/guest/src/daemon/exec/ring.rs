//! The last so many bytes of an exec's output, in files that have no name.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use hearth_sandbox::exec::Stream;

/// Makes an empty file that goes when it is closed.
pub type MakeFile = fn() -> io::Result<File>;

/// The byte at offset N lies at `(N - start) % capacity`.
pub struct Ring {
    make_file: MakeFile,
    pub start: u64,
    pub capacity: u64,
    bytes: Option<File>,
    /// A 1 for each byte of standard error. It is made on first use, and where it has a hole or ends, 0 is meant.
    marks: Option<File>,
}

impl Ring {
    pub fn new(make_file: MakeFile, start: u64, capacity: u64) -> Self {
        Self { make_file, start, capacity, bytes: None, marks: None }
    }

    pub fn write(&mut self, mut offset: u64, stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (place, room) = self.locate(offset);
            let piece = bytes.split_off(..room.min(bytes.len())).unwrap_or_default();
            ensure(&mut self.bytes, self.make_file)?.write_all_at(piece, place)?;
            let is_reused = offset - self.start >= self.capacity;
            if stream == Stream::Stderr || (is_reused && self.marks.is_some()) {
                let marks = vec![u8::from(stream == Stream::Stderr); piece.len()];
                ensure(&mut self.marks, self.make_file)?.write_all_at(&marks, place)?;
            }
            offset += piece.len() as u64;
        }
        Ok(())
    }

    /// Between one and `most` bytes from `offset`, all of one stream. They must have been written, and still be there.
    pub fn read(&self, offset: u64, most: usize) -> io::Result<(Stream, Vec<u8>)> {
        let (place, room) = self.locate(offset);
        let mut length = most.min(room);
        let mut stream = Stream::Stdout;
        if let Some(file) = &self.marks {
            let mut marks = vec![0; length];
            file.read_at(&mut marks, place)?;
            length = marks.iter().take_while(|mark| **mark == marks[0]).count();
            stream = if marks[0] == 0 { Stream::Stdout } else { Stream::Stderr };
        }
        let mut bytes = vec![0; length];
        self.bytes.as_ref().ok_or(io::ErrorKind::UnexpectedEof)?.read_exact_at(&mut bytes, place)?;
        Ok((stream, bytes))
    }

    /// Where `offset` lies, and how much follows before the files wrap around.
    fn locate(&self, offset: u64) -> (u64, usize) {
        let place = (offset - self.start) % self.capacity;
        (place, usize::try_from(self.capacity - place).unwrap_or(usize::MAX))
    }
}

pub fn ensure(slot: &mut Option<File>, make_file: MakeFile) -> io::Result<&File> {
    match slot {
        Some(file) => Ok(file),
        None => Ok(slot.insert(make_file()?)),
    }
}
