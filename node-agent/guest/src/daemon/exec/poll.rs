//! The answer to a poll. It can hold 16 MiB of output, so it is written as it is sent.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use axum::body::Body;
use hearth_sandbox::exec::{Ending, Phase, Stream};
use hearth_sandbox::pipe;
use serde_json::json;

use super::Exec;

const CHUNK_BYTES: u64 = 64 << 10;

/// A result with its output, which stays readable after an ack has freed the exec's own handles.
pub struct Finished {
    id: String,
    ending: Ending,
    heads: [Option<(File, u64)>; 2],
}

impl Finished {
    pub fn of(exec: &Exec) -> Option<Self> {
        let heads = [Stream::Stdout, Stream::Stderr].map(|stream| exec.replay.lock().head(stream));
        Some(Self { id: exec.facts.exec_id.clone(), ending: *exec.ending.get()?, heads })
    }

    pub fn into_body(self, phase: Phase) -> Body {
        let mut fields = json!(self.ending);
        fields["exec_id"] = self.id.into();
        fields["phase"] = json!(phase);
        Body::from_stream(pipe::produce(move |out| {
            out.write_all(fields.to_string().trim_end_matches('}').as_bytes())?;
            for (name, head) in ["stdout", "stderr"].iter().zip(self.heads) {
                write!(out, r#","{name}":""#)?;
                head.map_or(Ok(()), |(file, length)| write_escaped(&file, length, out))?;
                out.write_all(b"\"")?;
            }
            out.write_all(b"}")
        }))
    }
}

fn write_escaped(file: &File, length: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut offset = 0;
    while offset < length {
        let mut chunk = vec![0; (length - offset).min(CHUNK_BYTES) as usize];
        file.read_exact_at(&mut chunk, offset)?;
        if offset + CHUNK_BYTES < length {
            // What is invalid at the very end may be a character that goes on in the next chunk.
            chunk.truncate(chunk.len() - chunk.utf8_chunks().last().map_or(0, |last| last.invalid().len()));
        }
        offset += chunk.len() as u64;
        let quoted = serde_json::to_vec(&String::from_utf8_lossy(&chunk))?;
        out.write_all(&quoted[1..quoted.len() - 1])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_spans_two_chunks_stays_whole() {
        let bytes = ["\"\n".as_bytes(), "€".repeat(50_000).as_bytes(), b"\xff"].concat();
        let file = tempfile::tempfile().unwrap();
        let mut out = b"\"".to_vec();
        file.write_all_at(&bytes, 0).unwrap();
        write_escaped(&file, bytes.len() as u64, &mut out).unwrap();
        out.push(b'"');
        assert!(serde_json::from_slice::<String>(&out).unwrap() == String::from_utf8_lossy(&bytes));
    }
}
