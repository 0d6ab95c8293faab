//! Gets a build of an Image from the blob store, and lays it on its base.
//!
//! Any user of the namespace can upload blobs and name them, so they are trusted no more than a registry's.

use std::fs::File;
use std::io::Write;

use hearth_client::blobs::Blobs;
use hearth_sandbox::pipe;
use hearth_types::digest::Hasher;
use hearth_types::image::contents::{Contents, Form, Layer};
use hearth_types::{Digest, limits};

use super::{Image, ImageError, Images, Login};
use crate::disk::room::WhileRoom;
use crate::files;

/// More than a registry's image may have, so that one of the largest can still be built on.
const MAX_LAYERS: usize = limits::LAYERS + 8;

impl From<hearth_client::Error> for ImageError {
    fn from(error: hearth_client::Error) -> Self {
        if error.code() == "not_found" { Self::Collected } else { Self::Failed(error.to_string()) }
    }
}

/// It is asked for each time, which is what shows that the namespace has it.
pub async fn contents(blobs: &Blobs, digest: &Digest) -> Result<Contents, ImageError> {
    blobs.index(digest).await?.ok_or_else(|| ImageError::Invalid("that digest is not an Image's".into()))
}

impl Images {
    /// `login` is for the base.
    pub async fn ensure_built(
        &self,
        namespace: &str,
        blobs: &Blobs,
        contents: Contents,
        login: Option<Login<'_>>,
    ) -> Result<Image, ImageError> {
        let mut image = match &contents.base {
            Some(base) => self.ensure(&base.image, login).await?,
            None => Image::default(),
        };
        let count = image.layers.len() + contents.layers.len();
        image.pinned = None;
        image.index = None;
        image.is_disk = contents.is_disk();
        if !(1..=if image.is_disk { 1 } else { MAX_LAYERS }).contains(&count) {
            return Err(ImageError::Invalid(format!("it cannot have {count} layers")));
        }
        for layer in &contents.layers {
            let below = image.layers.last().cloned().unwrap_or_default();
            let described = serde_json::json!(layer).to_string();
            let name =
                files::digest_name(&[b"built", namespace.as_bytes(), below.as_bytes(), described.as_bytes()]);
            image.layers.push(name.clone());
            // The replicas of an App fetch it once.
            let turn = self.attempts.of(name.clone());
            let _alone = turn.lock().await;
            if !self.layers.has(&name) {
                let fetch = async {
                    let archive = self.download(blobs, layer).await?;
                    Ok(self
                        .layers
                        .add(&image.layers, Box::pin(async { true }), archive, layer.form, None)
                        .await?)
                };
                self.unless_misfit(&name, fetch).await?;
            }
            self.check_host_folders(&image, &name, layer.form)?;
        }
        let added = contents.config.expanded_env.clone();
        image.configure(contents.config);
        crate::variables::add_expanded(&mut image.env, &added);
        Ok(image)
    }

    async fn download(&self, blobs: &Blobs, layer: &Layer) -> Result<File, ImageError> {
        let mut file = self.layers.scratch_file()?;
        for part in &layer.parts {
            let copy = move |from: &mut dyn std::io::Read| {
                let mut from = WhileRoom::new(from, file.try_clone()?);
                let mut both = Both(file, Hasher::default());
                pipe::copy(&mut from, &mut both).map(|_| (both.0, both.1.finish()))
            };
            let found;
            (file, found) = pipe::consume(blobs.get(part).await?, copy).await.map_err(anyhow::Error::from)?;
            if file.metadata().map_err(anyhow::Error::from)?.len() > limits::BLOB_BYTES {
                return Err(ImageError::Invalid("a layer is past the limit of 8 GiB".into()));
            }
            if found != *part {
                return Err(ImageError::Invalid(format!("the blob {part} is damaged")));
            }
        }
        Ok(file)
    }

    /// On the base `host`, these are mount points, and a layer's own are laid over the host's. A link in the place
    /// of one would show whatever it leads to on the host.
    fn check_host_folders(&self, image: &Image, layer: &str, form: Form) -> Result<(), ImageError> {
        let is_replaced = |name: &&String| {
            self.layers
                .root()
                .join(layer)
                .join(name)
                .symlink_metadata()
                .is_ok_and(|found| !found.is_dir() || form != Form::Changes)
        };
        match image.host_folders.iter().find(is_replaced) {
            Some(name) => Err(ImageError::Invalid(format!("it replaces the host's /{name}"))),
            None => Ok(()),
        }
    }
}

struct Both(File, Hasher);

impl Write for Both {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes).inspect(|count| self.1.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
