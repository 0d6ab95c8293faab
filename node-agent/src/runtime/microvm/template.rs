//! Guests that have booted and know nothing yet, one for each image and size. Each comes with a blank disk.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_types::machine::Resources;

use super::toolkit::Toolkit;
use super::vm::Vm;
use super::vmm::{Shape, volume_names};
use crate::disk::ext4;
use crate::disk::generation;
use crate::disk::generation::{DISK, Generation};
use crate::image::{Image, Images};
use crate::locks::Locks;
use crate::{files, threads};

pub const FOLDER: &str = "template";

#[derive(Default)]
pub struct Templates(Locks<PathBuf>);

impl Toolkit {
    /// Where the template for such a machine is, or is to be.
    pub fn template(
        &self,
        namespace: &str,
        image: &Image,
        resources: &Resources,
        volume_sizes: &[u64],
    ) -> Generation {
        // A guest that broke out into such a QEMU could change the template, so no other namespace gets that one.
        let scope = if self.opens_memory_to_write() { namespace } else { "" };
        let Shape { vcpus, memory_mib, disk_bytes, .. } = resources.into();
        let name =
            format!("{scope} {vcpus} {memory_mib} {disk_bytes} {volume_sizes:?} {}", image.layers.join(" "));
        Generation(self.folder.join(files::digest_name(&[name.as_bytes()])).join(FOLDER))
    }
}

/// What a template is made from.
pub struct Recipe<'a> {
    pub toolkit: &'a Toolkit,
    pub images: &'a Images,
    pub image: &'a Image,
    pub resources: &'a Resources,
    pub deadline: Duration,
}

impl Templates {
    /// Makes it, unless it is there. The guest boots as `vm`, the machine that needs it first, so that whatever
    /// clears up after that machine clears up after this. Others who need the same one wait.
    pub async fn ensure(&self, template: &Generation, recipe: Recipe<'_>, vm: &Vm) -> Result<()> {
        let _alone = self.0.lock(template.0.clone()).await;
        if files::touch(&template.0) {
            if matches!(template.manifest(), Ok(Some(_))) {
                return Ok(());
            }
            template.retire()?;
        }
        generation::sweep(template.0.parent().unwrap_or(&template.0)).await?;
        let Recipe { toolkit, images, image, resources, deadline } = recipe;
        let disk = vm.folder.run().join(DISK);
        let bytes = Shape::from(resources).disk_bytes;
        let image = images.disk(image).await.context("cannot make a disk of its image")?;
        files::private_folder(&vm.folder.run())?;
        let blank = disk.clone();
        threads::blocking(move || ext4::blank(&blank, bytes)).await?;

        // A guest that boots learns no more of its Volumes than their sizes.
        let mut stand_ins = Vec::new();
        for (name, bytes) in volume_names().zip(vm.volume_sizes()?) {
            let path = vm.folder.run().join(name);
            std::fs::File::create(&path)?.set_len(bytes)?;
            stand_ins.push(path);
        }
        Vm { volumes: stand_ins, ..vm.clone() }.boot(toolkit, resources, &image, &disk, deadline).await?;
        let saved = vm.save(None).await?;
        let template = template.clone();
        vm.cgroup.remove().await?;
        threads::blocking(move || {
            template.create(|folder| {
                Ok(saved
                    .share_with(folder)
                    .and_then(|()| crate::disk::sparse::link_or_copy(&disk, &folder.join(DISK)))?)
            })
        })
        .await?;
        vm.kill().await
    }
}
