//! Describes this host as far as a guest's saved memory depends on it.

use hearth_types::platform::Platform;

use crate::runner::Kind;

pub fn of_this_host(kind: Kind, version: &str) -> Platform {
    let platform = Platform {
        vmm: format!("{:?} {version}", kind.name()),
        processor: processor(),
        ..Default::default()
    };
    if kind == Kind::Emulated {
        return platform;
    }
    let release = crate::linux::release();
    let numbers: Vec<&str> = release.split(|c: char| !c.is_ascii_digit()).take(2).collect();
    Platform { features: features(), kernel: numbers.join("."), ..platform }
}

fn processor() -> String {
    let all = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let found = all.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
        found.map_or("?", |(_, value)| value.trim())
    };
    format!("{} (family {}, model {})", field("model name"), field("cpu family"), field("model"))
}

/// The registers of CPUID that list instructions and the state that they keep. A cloud gives many processors one name.
/// Later releases may only add to the end.
#[cfg(target_arch = "x86_64")]
fn features() -> Vec<u32> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    // Says only whether this host is itself a guest.
    const HYPERVISOR: u32 = 1 << 31;
    let basic = __cpuid(1);
    let extended = __cpuid(0x8000_0001);
    let mut words = vec![basic.ecx & !HYPERVISOR, basic.edx, extended.ecx, extended.edx];
    if __cpuid(0).eax >= 0xd {
        let structured = __cpuid_count(7, 0);
        let state = [__cpuid_count(0xd, 0).eax, __cpuid_count(0xd, 1).eax];
        words.extend([structured.ebx, structured.ecx, structured.edx, __cpuid_count(7, 1).eax]);
        words.extend(state);
    }
    words
}

#[cfg(not(target_arch = "x86_64"))]
fn features() -> Vec<u32> {
    Vec::new()
}
