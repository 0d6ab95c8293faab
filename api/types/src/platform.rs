//! Where a microVM's saved memory can be restored.
//!
//! A platform is stored as text, so its wording cannot change: `VMM VERSION on PROCESSOR`, and with KVM then
//! `; features WORD.WORD…; Linux VERSION`. Each word is a register of CPUID, in hexadecimal.

use std::fmt;

const FEATURES: &str = "; features ";
const KERNEL: &str = "; Linux ";

#[derive(Debug, Default)]
pub struct Platform {
    /// With its major and minor version.
    pub vmm: String,
    pub processor: String,
    /// Empty if they are not known, or if guests do not see the host's processor.
    pub features: Vec<u32>,
    /// The major and minor version of the host's kernel. Empty if the features are.
    pub kernel: String,
}

impl Platform {
    pub fn parse(text: &str) -> Self {
        let (rest, kernel) = text.split_once(KERNEL).unwrap_or((text, ""));
        let (rest, features) = rest.split_once(FEATURES).unwrap_or((rest, ""));
        let (vmm, processor) = rest.split_once(" on ").unwrap_or((rest, ""));
        // No host has all of a word that we cannot read.
        let word = |word: &str| u32::from_str_radix(word, 16).unwrap_or(u32::MAX);
        let features = features.split_terminator('.').map(word).collect();
        Self { vmm: vmm.into(), processor: processor.into(), features, kernel: kernel.into() }
    }

    /// Whether a guest that was saved on `saved` can go on here. It may have used any feature that it had there.
    pub fn can_restore(&self, saved: &Self) -> bool {
        if self.vmm != saved.vmm {
            return false;
        }
        if self.vmm.starts_with("Emulated ") {
            return true;
        }
        let has_all =
            |(index, needed): (usize, &u32)| self.features.get(index).is_some_and(|ours| needed & !ours == 0);
        self.processor == saved.processor
            && saved.features.iter().enumerate().all(has_all)
            && (saved.kernel.is_empty() || self.kernel == saved.kernel)
    }
}

/// [`Platform::can_restore`], for platforms as they are stored.
pub fn can_restore(host: &str, saved: &str) -> bool {
    Platform::parse(host).can_restore(&Platform::parse(saved))
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.vmm, self.processor)?;
        if self.features.is_empty() {
            return Ok(());
        }
        let words: Vec<String> = self.features.iter().map(|word| format!("{word:x}")).collect();
        write!(f, "{FEATURES}{}{KERNEL}{}", words.join("."), self.kernel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "Firecracker 1.16 on AMD EPYC (family 23, model 1); features f0.3; Linux 6.1";

    #[test]
    fn memory_needs_the_same_vmm_processor_and_kernel_and_no_fewer_features() {
        assert_eq!(Platform::parse(HOST).to_string(), HOST);
        assert!(can_restore(HOST, HOST));
        assert!(can_restore(HOST, &HOST.replace("f0.3", "30.1")));
        for (ours, other) in
            [("1.16", "1.17"), ("model 1", "model 2"), ("f0.3", "f0.7"), ("f0.3", "f0.3.1"), ("6.1", "6.12")]
        {
            assert!(!can_restore(HOST, &HOST.replace(ours, other)), "{other}");
        }
    }

    #[test]
    fn what_was_saved_without_features_goes_by_the_rest_and_emulation_is_the_same_everywhere() {
        assert!(can_restore(HOST, "Firecracker 1.16 on AMD EPYC (family 23, model 1)"));
        assert!(can_restore("Emulated 7.2 on one processor", "Emulated 7.2 on another"));
        assert!(!can_restore("Emulated 8.2 on one processor", "Emulated 7.2 on one processor"));
    }
}
