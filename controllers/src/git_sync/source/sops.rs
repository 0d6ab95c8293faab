//! Opens files that SOPS has encrypted for age keys, and checks their MAC. No error quotes a value.
//!
//! SOPS encrypts each value by itself, with the keys above it as additional data. The MAC is a hash of all values in the
//! order of the file, which a parsed map has lost, so this module walks the parser's events.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit, Nonce};
use age::x25519::Identity;
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_types::{manifest, text};
use ring::digest;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value, json};

const START: &str = "ENC[AES256_GCM,";
const METADATA: &str = "sops";
const MOST_RECIPIENTS: usize = 100;
const DAMAGED: &str = "it has been changed since SOPS encrypted it; edit it only with `sops`";

#[derive(Clone, Default)]
pub struct Keys(pub Vec<Identity>);

/// What an encrypted file holds.
pub enum Plain {
    /// Each with its line.
    Documents(Vec<(usize, Value)>),
    Bytes(Vec<u8>),
}

/// `None` if the file is not encrypted.
pub fn open(path: &str, file: &[u8], keys: &Keys) -> Result<Option<Plain>> {
    let text = text::decode(file).text;
    if !text.contains(START) {
        return Ok(None);
    }
    if text.lines().any(|line| line.starts_with("sops_mac=")) {
        return open_variables(&text, keys).map(|text| Some(Plain::Bytes(text.into_bytes())));
    }
    // This also bounds what the walk below will meet.
    let Ok(values) = manifest::values(file) else { return Ok(None) };
    let Some(metadata) =
        values.iter().map(|(_, value)| &value[METADATA]).find(|found| found["mac"].is_string())
    else {
        return Ok(None);
    };
    // SOPS indents JSON with tabs, which YAML does not allow everywhere. Within its strings they are escaped.
    let text = if text.starts_with('{') { text.replace('\t', " ").into() } else { text };
    let mut walk =
        Walk { parser: Parser::new_from_str(&text), opener: Opener::new(metadata, keys)?, keys: Vec::new() };
    let documents = walk.documents()?;
    walk.opener.verify(metadata)?;
    Ok(Some(match (&documents[..], walk.opener.last) {
        // SOPS wraps a file of any other format in JSON.
        ([(_, only)], bytes) if only["data"].is_string() && !manifest::has_extension(path.as_ref()) => {
            Plain::Bytes(bytes)
        }
        _ => Plain::Documents(documents),
    }))
}

/// The file as `sops --decrypt` would give it, or as it is if it is not encrypted.
pub fn plain_bytes(path: &str, file: Vec<u8>, keys: &Keys) -> Result<Vec<u8>> {
    Ok(match open(path, &file, keys)? {
        None => file,
        Some(Plain::Bytes(bytes)) => bytes,
        Some(Plain::Documents(documents)) => {
            let show = |(_, value): &(usize, Value)| {
                if path.ends_with(".json") { format!("{value:#}\n") } else { manifest::to_yaml(value) }
            };
            Vec::from_iter(documents.iter().map(show)).join("---\n").into_bytes()
        }
    })
}

/// Decrypts the values of one file, in order.
struct Opener {
    cipher: AesGcm<Aes256, U32>,
    hash: digest::Context,
    hashes_only_encrypted: bool,
    /// The last value that was decrypted, which need not be text.
    last: Vec<u8>,
}

impl Opener {
    fn new(metadata: &Value, keys: &Keys) -> Result<Self> {
        ensure!(
            !keys.0.is_empty(),
            "it is encrypted with SOPS; name a Secret with its age key in the GitSync's `decryption.secretRef`"
        );
        ensure!(
            metadata["key_groups"].get(1).is_none(),
            "it needs keys of several groups, which is not supported"
        );
        let recipients = metadata["age"].as_array().or(metadata["key_groups"][0]["age"].as_array());
        let recipients = recipients
            .filter(|all| !all.is_empty())
            .context("it is encrypted with SOPS, but for no age key")?;
        ensure!(
            recipients.len() <= MOST_RECIPIENTS,
            "it is encrypted for more than the limit of {MOST_RECIPIENTS} keys"
        );
        let unwrap = |recipient: &Value| {
            let identity =
                keys.0.iter().find(|identity| recipient["recipient"] == identity.to_public().to_string())?;
            Some(age::decrypt(identity, recipient["enc"].as_str().unwrap_or_default().as_bytes()))
        };
        let Some(data_key) = recipients.iter().find_map(unwrap) else {
            let names =
                Vec::from_iter(recipients.iter().filter_map(|recipient| recipient["recipient"].as_str()));
            bail!("none of the GitSync's keys opens it; it is encrypted for {}", names.join(", "));
        };
        let cipher = data_key.ok().and_then(|key| AesGcm::new_from_slice(&key).ok()).context(DAMAGED)?;
        let hashes_only_encrypted =
            metadata["mac_only_encrypted"] == true || metadata["mac_only_encrypted"] == "true";
        let mut hash = digest::Context::new(&digest::SHA512);
        if hashes_only_encrypted {
            hash.update(digest::digest(&digest::SHA256, b"sops").as_ref());
        }
        Ok(Self { cipher, hash, hashes_only_encrypted, last: Vec::new() })
    }

    /// Gives the name of its type too.
    fn decrypt<'a>(&self, sealed: &'a str, additional: &str) -> Option<(Vec<u8>, &'a str)> {
        let mut parts = sealed.strip_prefix(START)?.strip_suffix(']')?.split(',');
        let mut part = |name: &str| parts.next()?.strip_prefix(name);
        let [data, iv, tag] = ["data:", "iv:", "tag:"].map(|name| BASE64_STANDARD.decode(part(name)?).ok());
        let nonce = Nonce::<U32>::try_from(&iv?[..]).ok()?;
        let payload = Payload { msg: &[data?, tag?].concat(), aad: additional.as_bytes() };
        Some((self.cipher.decrypt(&nonce, payload).ok()?, part("type:")?))
    }

    /// `is_bare` says that YAML gives the text a type. `None` for a comment.
    fn value(&mut self, written: &str, is_bare: bool, keys: &[String]) -> Result<Option<Value>> {
        if !written.starts_with(START) {
            let value = match written {
                "" | "~" | "null" if is_bare => Value::Null,
                _ if is_bare => serde_json::from_str(written).unwrap_or_else(|_| written.into()),
                _ => written.into(),
            };
            let hashed = match &value {
                _ if self.hashes_only_encrypted => String::new(),
                Value::Null => String::new(),
                Value::Bool(holds) => if *holds { "True" } else { "False" }.into(),
                Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
                _ => written.into(),
            };
            self.hash.update(hashed.as_bytes());
            return Ok(Some(value));
        }
        if written.ends_with(",type:comment]") {
            return Ok(None);
        }
        let unopened = || anyhow!("{}: {DAMAGED}", keys.join("."));
        let (bytes, kind) = self.decrypt(written, &format!("{}:", keys.join(":"))).ok_or_else(unopened)?;
        self.hash.update(&bytes);
        let text = String::from_utf8_lossy(&bytes);
        let value = match kind {
            "int" | "float" | "bool" => {
                serde_json::from_str(&text.to_ascii_lowercase()).map_err(|_| unopened())?
            }
            _ => text.as_ref().into(),
        };
        self.last = bytes;
        Ok(Some(value))
    }

    /// Without this, a value could be taken out, or one in the clear be changed.
    fn verify(&self, metadata: &Value) -> Result<()> {
        let [mac, time] = ["mac", "lastmodified"].map(|field| metadata[field].as_str().unwrap_or_default());
        let found =
            String::from_iter(self.hash.clone().finish().as_ref().iter().map(|byte| format!("{byte:02X}")));
        ensure!(
            self.decrypt(mac, time).is_some_and(|(stated, _)| stated == found.as_bytes()),
            "its MAC does not match: {DAMAGED}"
        );
        Ok(())
    }
}

struct Walk<'a> {
    parser: Parser<'a, StrInput<'a>>,
    opener: Opener,
    /// Those above the value that is being read. A place in a list does not count.
    keys: Vec<String>,
}

impl<'a> Walk<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        let (event, span) = self.parser.next_event().and_then(Result::ok).context(DAMAGED)?;
        Ok((event, span.start.line()))
    }

    fn documents(&mut self) -> Result<Vec<(usize, Value)>> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(documents),
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing, _) => {}
                (event, line) => documents
                    .extend(self.node(event)?.filter(|value| *value != json!({})).map(|value| (line, value))),
            }
        }
    }

    fn node(&mut self, event: Event<'a>) -> Result<Option<Value>> {
        match event {
            Event::Scalar(..) if self.keys.first().is_some_and(|first| first == METADATA) => Ok(None),
            Event::Scalar(text, style, ..) => {
                self.opener.value(&text, style == ScalarStyle::Plain, &self.keys)
            }
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                loop {
                    match self.next()?.0 {
                        Event::SequenceEnd => return Ok(Some(items.into())),
                        event => items.extend(self.node(event)?),
                    }
                }
            }
            Event::MappingStart(..) => self.mapping().map(Some),
            _ => bail!(DAMAGED),
        }
    }

    fn mapping(&mut self) -> Result<Value> {
        let mut fields = Map::new();
        loop {
            match self.next()?.0 {
                Event::MappingEnd => return Ok(fields.into()),
                Event::Scalar(key, ..) => self.keys.push(key.into_owned()),
                _ => bail!(DAMAGED),
            }
            let event = self.next()?.0;
            let value = self.node(event)?;
            let is_metadata = self.keys == [METADATA];
            fields.extend(self.keys.pop().zip(value).filter(|_| !is_metadata));
        }
    }
}

/// A file such as `.env`. Its metadata is in variables with names such as `sops_age__list_0__map_enc`.
fn open_variables(text: &str, keys: &Keys) -> Result<String> {
    let lines = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    let (about, variables): (Vec<_>, Vec<_>) = lines.partition(|(name, _)| name.starts_with("sops_"));
    let mut metadata = json!({});
    let mut recipients = std::collections::BTreeMap::<&str, Value>::new();
    for (name, value) in about {
        let value = value.replace("\\n", "\n").into();
        match name.split_once("age__list_").and_then(|(_, rest)| rest.split_once("__map_")) {
            Some((number, field)) => recipients.entry(number).or_default()[field] = value,
            None => metadata[&name["sops_".len()..]] = value,
        }
    }
    metadata["age"] = recipients.into_values().collect();
    let mut opener = Opener::new(&metadata, keys)?;
    let mut plain = String::new();
    for (name, written) in variables {
        let value = opener.value(&written.replace("\\n", "\n"), false, &[name.into()])?.unwrap_or_default();
        plain += &format!("{name}={}\n", value.as_str().unwrap_or_default().replace('\n', "\\n"));
    }
    opener.verify(&metadata)?;
    Ok(plain)
}
