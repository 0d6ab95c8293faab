//! Decides which chunks of a Snapshot are in the blob store already, and how the rest are packed.

use std::collections::{BTreeMap, HashMap, HashSet};

use hearth_types::Digest;

use super::table::{Chunk, Layout, PACK_CHUNKS, Pack};

/// An earlier pack is kept only while one of this many of its chunks is in use. That bounds what a long line of Snapshots
/// keeps, and makes hosts fetch, for nothing.
const LEAST_SHARE: usize = 4;

/// A file, and the digests of those of its chunks that are not all zeros.
pub struct Scanned {
    pub name: &'static str,
    pub length: u64,
    pub chunks: Vec<(u64, Digest)>,
}

/// A pack that is still to be made.
pub struct NewPack {
    pub file: &'static str,
    pub chunks: Vec<(u64, Digest)>,
}

/// The layouts count the packs that are kept first, and then the new ones.
pub struct Plan {
    pub kept: Vec<Pack>,
    pub new: Vec<NewPack>,
    pub files: BTreeMap<String, Layout>,
}

/// Those of `earlier` that these files have enough use for.
pub fn worth_keeping(files: &[Scanned], earlier: Vec<Pack>) -> Vec<Pack> {
    let mut uncovered: HashSet<&Digest> =
        files.iter().flat_map(|file| &file.chunks).map(|(_, digest)| digest).collect();
    let mut kept = Vec::new();
    // The newest first: it took over what was left of packs that had become too empty.
    for pack in earlier.into_iter().rev() {
        let used = pack.chunks.iter().filter(|digest| uncovered.contains(digest)).count();
        if used > 0 && used * LEAST_SHARE >= pack.chunks.len() {
            for digest in &pack.chunks {
                uncovered.remove(digest);
            }
            kept.push(pack);
        }
    }
    kept.reverse();
    kept
}

/// A new pack has chunks of one file only, so that an image packs alike whichever machine has it.
pub fn plan(files: Vec<Scanned>, kept: Vec<Pack>) -> Plan {
    let mut places: HashMap<Digest, (usize, usize)> = HashMap::new();
    for (index, pack) in kept.iter().enumerate() {
        places.extend(pack.chunks.iter().enumerate().map(|(slot, digest)| (digest.clone(), (index, slot))));
    }
    let mut new: Vec<NewPack> = Vec::new();
    let mut layouts = BTreeMap::new();
    for Scanned { name, length, chunks } in files {
        let mut layout = Layout { length, chunks: Vec::new() };
        for (number, digest) in chunks {
            let (pack, slot) = *places.entry(digest).or_insert_with_key(|digest| {
                if new.last().is_none_or(|pack| pack.file != name || pack.chunks.len() == PACK_CHUNKS) {
                    new.push(NewPack { file: name, chunks: Vec::new() });
                }
                let index = new.len() - 1;
                new[index].chunks.push((number, digest.clone()));
                (kept.len() + index, new[index].chunks.len() - 1)
            });
            layout.chunks.push(Chunk { number, pack, slot });
        }
        layouts.insert(name.into(), layout);
    }
    Plan { kept, new, files: layouts }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(content: u64) -> Digest {
        Digest::of(&content.to_le_bytes())
    }

    fn scanned(contents: &[u64]) -> Vec<Scanned> {
        let chunks = (0..).zip(contents).map(|(number, content)| (number, digest(*content))).collect();
        vec![Scanned { name: "memory", length: 0, chunks }]
    }

    /// Gives all its packs, and how many chunks it has added.
    fn store(contents: &[u64], earlier: Vec<Pack>) -> (Vec<Pack>, usize) {
        let files = scanned(contents);
        let kept = worth_keeping(&files, earlier);
        let Plan { kept: mut packs, new, files } = plan(files, kept);
        let added = new.iter().map(|pack| pack.chunks.len()).sum();
        for pack in new {
            let chunks = pack.chunks.into_iter().map(|(_, digest)| digest).collect();
            packs.push(Pack { digest: digest(0), bytes: 0, chunks });
        }
        let found =
            Vec::from_iter(files["memory"].chunks.iter().map(|at| packs[at.pack].chunks[at.slot].clone()));
        assert_eq!(found, Vec::from_iter(contents.iter().copied().map(digest)));
        (packs, added)
    }

    #[test]
    fn only_what_has_changed_is_packed_and_a_repeated_chunk_once() {
        let mut contents = Vec::from_iter(0..1000);
        let (packs, added) = store(&contents, Vec::new());
        assert_eq!(added, 1000);
        contents[3] = 2000;
        contents[500] = 2000;
        contents[900] = 7;
        assert_eq!(store(&contents, packs).1, 1);
    }

    #[test]
    fn a_long_line_of_snapshots_keeps_a_bounded_multiple_of_what_the_last_one_holds() {
        let mut random = fastrand::Rng::with_seed(21);
        let mut contents = Vec::from_iter(0..500);
        let mut packs = Vec::new();
        for _ in 0..100 {
            for _ in 0..50 {
                contents[random.usize(..500)] = random.u64(..);
            }
            packs = store(&contents, packs).0;
            assert!(packs.iter().map(|pack| pack.chunks.len()).sum::<usize>() <= LEAST_SHARE * 500);
        }
    }
}
