//! An exec's output, and the readers that are attached to it.
//!
//! The promise: a reader gets every byte once and in order, or a gap that names the bytes that are gone.
//! An attached reader sees no gap, because the writer asks for [`Replay::room`] first, and there is none
//! while the byte that it would push out is unread.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use hearth_sandbox::exec::{Gap, Stream};
use hearth_sandbox::limits::POLL_BYTES;
use rustix::fs::{MemfdFlags, memfd_create};

use super::ring::{MakeFile, Ring, ensure};

/// What is kept in memory when the disk is full. Commands must still work then, if only to make room.
const SPILL_BYTES: u64 = 1 << 20;
/// The most that is appended at once. It must fit in the spill.
pub const APPEND_BYTES: usize = 64 << 10;
/// What a reader has taken may still be on its way. This much stays behind it, in case the connection breaks.
const IN_FLIGHT_BYTES: u64 = 16 << 20;
const READ_BYTES: usize = 64 << 10;

pub type ReaderId = u64;

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Output {
        offset: u64,
        stream: Stream,
        bytes: Vec<u8>,
    },
    Gap(Gap),
    /// The reader has had all that there is so far.
    CaughtUp,
    /// The reader has been disconnected for stalling.
    Evicted,
}

pub struct Replay {
    disk: Ring,
    /// Takes over from `disk` at the first write that fails there.
    spill: Option<Ring>,
    /// The offsets of the first byte that is kept, and of the next to come.
    floor: u64,
    end: u64,
    /// The start of standard output and of standard error, for polls.
    heads: [Head; 2],
    make_file: MakeFile,
    cursors: HashMap<ReaderId, u64>,
    /// Readers whose connection has broken, and whose place is kept for a moment.
    departed: Vec<ReaderId>,
    next_reader: ReaderId,
    is_released: bool,
    furthest_read: u64,
}

#[derive(Default)]
struct Head {
    file: Option<File>,
    length: u64,
    is_truncated: bool,
}

fn in_memory() -> io::Result<File> {
    Ok(memfd_create("output", MemfdFlags::CLOEXEC)?.into())
}

impl Replay {
    pub fn new(capacity: u64, make_file: MakeFile) -> Self {
        let (heads, cursors) = Default::default();
        Self {
            disk: Ring::new(make_file, 0, capacity),
            spill: None,
            floor: 0,
            end: 0,
            heads,
            make_file,
            cursors,
            departed: Vec::new(),
            next_reader: 0,
            is_released: false,
            furthest_read: 0,
        }
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn furthest_read(&self) -> u64 {
        self.furthest_read
    }

    pub fn has_readers(&self) -> bool {
        !self.cursors.is_empty()
    }

    pub fn kept_bytes(&self) -> u64 {
        self.end - self.floor
    }

    pub fn is_truncated(&self) -> bool {
        self.heads.iter().any(|head| head.is_truncated)
    }

    /// How much may be appended without taking a byte from an attached reader.
    pub fn room(&self) -> usize {
        let room = |cursor: &u64| self.room_with(*cursor);
        self.cursors.values().map(room).min().unwrap_or(self.disk.capacity).min(APPEND_BYTES as u64) as usize
    }

    fn room_with(&self, cursor: u64) -> u64 {
        let cursor = cursor.max(self.floor);
        match &self.spill {
            // Once the spill wraps, all before it is gone too.
            Some(spill) => spill.capacity.saturating_sub(self.end - cursor.max(spill.start)),
            None => (self.disk.capacity - IN_FLIGHT_BYTES.min(self.disk.capacity / 2))
                .saturating_sub(self.end - cursor),
        }
    }

    pub fn append(&mut self, stream: Stream, bytes: &[u8]) {
        let offset = self.end;
        let head = &mut self.heads[stream as usize];
        self.end += bytes.len() as u64;
        head.append(bytes, self.make_file);
        if self.spill.is_none() {
            // Even a failed write may have overwritten the oldest bytes.
            self.floor = self.end.saturating_sub(self.disk.capacity);
            if self.disk.write(offset, stream, bytes).is_ok() {
                return;
            }
        }
        let capacity = SPILL_BYTES.min(self.disk.capacity);
        let spill = self.spill.get_or_insert_with(|| Ring::new(in_memory, offset, capacity));
        if spill.write(offset, stream, bytes).is_err() {
            self.floor = self.end;
        } else if self.end - spill.start > spill.capacity {
            self.floor = self.floor.max(self.end - spill.capacity);
        }
    }

    /// `offset` must not be past the end.
    pub fn attach(&mut self, offset: u64) -> ReaderId {
        // Most likely it is one of them, coming back.
        for reader in self.departed.drain(..) {
            self.cursors.remove(&reader);
        }
        self.next_reader += 1;
        self.cursors.insert(self.next_reader, offset);
        self.next_reader
    }

    /// Keeps a reader's place until it is detached, or another reader attaches.
    pub fn depart(&mut self, reader: ReaderId) {
        self.departed.push(reader);
    }

    pub fn detach(&mut self, reader: ReaderId) {
        self.departed.retain(|other| *other != reader);
        self.cursors.remove(&reader);
        self.free_if_unread();
    }

    /// Disconnects the readers that leave the writer no room.
    pub fn evict_stalled(&mut self) {
        let stalled: Vec<ReaderId> = self
            .cursors
            .iter()
            .filter(|(_, cursor)| self.room_with(**cursor) == 0)
            .map(|(id, _)| *id)
            .collect();
        for reader in stalled {
            self.detach(reader);
        }
    }

    /// Gives a reader its next piece, and moves it on.
    pub fn take(&mut self, reader: ReaderId) -> Piece {
        let Some(cursor) = self.cursors.get_mut(&reader) else { return Piece::Evicted };
        let offset = *cursor;
        if offset == self.end {
            return Piece::CaughtUp;
        }
        let (ring, limit) = match &self.spill {
            Some(spill) if offset >= spill.start => (spill, self.end),
            Some(spill) => (&self.disk, spill.start),
            None => (&self.disk, self.end),
        };
        let most = (limit - offset).min(READ_BYTES as u64);
        match (offset >= self.floor).then(|| ring.read(offset, most as usize)) {
            Some(Ok((stream, bytes))) => {
                *cursor += bytes.len() as u64;
                self.furthest_read = self.furthest_read.max(*cursor);
                Piece::Output { offset, stream, bytes }
            }
            unreadable => {
                *cursor = if unreadable.is_some() { offset + most } else { self.floor };
                Piece::Gap(Gap { from: offset, to: *cursor })
            }
        }
    }

    /// The start of one stream, and its length.
    pub fn head(&self, stream: Stream) -> Option<(File, u64)> {
        let head = &self.heads[stream as usize];
        Some((head.file.as_ref()?.try_clone().ok()?, head.length))
    }

    /// Frees the output, as soon as no reader is attached.
    pub fn release(&mut self) {
        self.is_released = true;
        for head in &mut self.heads {
            head.file = None;
        }
        self.free_if_unread();
    }

    fn free_if_unread(&mut self) {
        if self.is_released && self.cursors.is_empty() {
            self.disk = Ring::new(self.make_file, 0, 1);
            self.spill = None;
            self.floor = self.end;
        }
    }
}

impl Head {
    fn append(&mut self, bytes: &[u8], make_file: MakeFile) {
        if self.is_truncated {
            return;
        }
        let kept = &bytes[..bytes.len().min((POLL_BYTES - self.length) as usize)];
        let mut write = |make_file| ensure(&mut self.file, make_file)?.write_all_at(kept, self.length);
        let mut is_written = write(make_file).is_ok();
        if !is_written && self.length == 0 {
            self.file = None;
            is_written =
                ensure(&mut self.file, in_memory).and_then(|file| file.write_all_at(kept, 0)).is_ok();
        }
        self.length += if is_written { kept.len() as u64 } else { 0 };
        self.is_truncated = !is_written || kept.len() < bytes.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full_disk() -> io::Result<File> {
        File::options().read(true).write(true).open("/dev/full")
    }

    /// The byte and the stream at each offset follow from the offset, so any misplaced one shows.
    fn expected(offset: u64) -> (Stream, u8) {
        (if (offset / 7).is_multiple_of(3) { Stream::Stderr } else { Stream::Stdout }, (offset % 251) as u8)
    }

    fn write(replay: &mut Replay, most: usize) {
        let start = replay.end();
        let stream = expected(replay.end()).0;
        let run =
            (start..).map(expected).take_while(|(other, _)| *other == stream).take(most.min(replay.room()));
        replay.append(stream, &run.map(|(_, byte)| byte).collect::<Vec<u8>>());
    }

    #[test]
    fn every_reader_gets_each_byte_once_or_a_gap_for_exactly_what_is_gone() {
        let mut random = fastrand::Rng::with_seed(10);
        for round in 0..60 {
            let capacity = random.u64(1..60);
            let mut replay = Replay::new(capacity, if round % 3 == 0 { full_disk } else { in_memory });
            // Each reader, the next offset that it needs, and the first that was kept when it came.
            let mut readers: Vec<(ReaderId, u64, u64)> = Vec::new();
            for _ in 0..1500 {
                let pick = random.usize(..readers.len().max(1));
                match random.u8(..20) {
                    0 => {
                        let offset = random.u64(..=replay.end());
                        readers.push((replay.attach(offset), offset, replay.end().saturating_sub(capacity)));
                    }
                    1 | 2 if !readers.is_empty() => replay.detach(readers.swap_remove(pick).0),
                    3..12 if !readers.is_empty() => {
                        let (reader, next, floor) = &mut readers[pick];
                        match replay.take(*reader) {
                            Piece::Output { offset, stream, bytes } => {
                                assert!(offset == *next && !bytes.is_empty());
                                assert!(
                                    bytes
                                        .iter()
                                        .zip(offset..)
                                        .all(|(byte, at)| expected(at) == (stream, *byte))
                                );
                                *next += bytes.len() as u64;
                            }
                            Piece::Gap(gap) => {
                                assert_eq!(gap, Gap { from: *next, to: *floor });
                                *next = gap.to;
                            }
                            Piece::CaughtUp => assert_eq!(*next, replay.end()),
                            Piece::Evicted => panic!("nobody was evicted"),
                        }
                    }
                    _ => write(&mut replay, random.usize(1..9)),
                }
            }
            assert!(replay.end() > capacity);
        }
    }

    #[test]
    fn only_the_reader_that_holds_up_the_writer_is_evicted() {
        let mut replay = Replay::new(8, in_memory);
        let stalled = replay.attach(0);
        let lively = replay.attach(0);
        write(&mut replay, 4);
        replay.take(lively);
        assert_eq!(replay.room(), 0);
        replay.evict_stalled();
        assert_eq!(
            (replay.take(stalled), replay.take(lively), replay.room()),
            (Piece::Evicted, Piece::CaughtUp, 4)
        );
    }

    #[test]
    fn a_reader_that_comes_straight_back_finds_what_was_on_its_way() {
        let mut replay = Replay::new(8, in_memory);
        let broken = replay.attach(0);
        write(&mut replay, 4);
        replay.take(broken);
        replay.depart(broken);
        for _ in 0..9 {
            write(&mut replay, 4);
        }
        let back = replay.attach(0);
        assert!(matches!(replay.take(back), Piece::Output { offset: 0, .. }));
    }

    #[test]
    fn an_ack_takes_nothing_from_an_attached_reader() {
        let mut replay = Replay::new(100, in_memory);
        write(&mut replay, 3);
        let early = replay.attach(0);
        replay.release();
        assert!(matches!(replay.take(early), Piece::Output { .. }));
        replay.detach(early);
        let late = replay.attach(0);
        assert_eq!(replay.take(late), Piece::Gap(Gap { from: 0, to: 3 }));
    }
}
