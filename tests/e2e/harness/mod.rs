//! A cluster of the built binary, and the real clients that drive it. Use it only inside `isolated`.

mod api;
mod caller;
mod certificate;
mod cluster;
mod controllers;
pub mod emulated_host;
mod isolation;
pub mod kubelet;
mod registry;
mod sdk;

pub use self::api::{Api, Watch};
pub use self::caller::Caller;
pub use self::certificate::{Certificate, Names, resolve_all_to};
pub use self::cluster::{
    Cluster, Mounted, Store, binary, http_get, machine_folders, object, read_from_disk, until,
};
pub use self::controllers::Controllers;
pub use self::emulated_host::EmulatedHost;
pub use self::isolation::{as_microvm, guest_kernel, in_microvm};
pub use self::registry::Registry;

/// Makes two tests of each function that takes a [`Store`], and if asked a slow third that runs it on microVMs.
#[macro_export]
macro_rules! on_both_stores {
    (and_as_microvms: $($test:ident),* $(,)?) => {$(
        $crate::on_both_stores!($test with {
            #[test]
            #[ignore = "slow: hack/test --full runs it"]
            fn microvm() {
                hearth_testbed::isolated(|| $crate::harness::as_microvm(|| super::$test($crate::harness::Store::Embedded)));
            }
        });
    )*};
    ($test:ident with {$($more:item)*}) => {
        mod $test {
            #[test]
            fn embedded() {
                hearth_testbed::isolated(|| super::$test($crate::harness::Store::Embedded));
            }

            #[test]
            fn etcd() {
                hearth_testbed::isolated(|| super::$test($crate::harness::Store::Etcd));
            }

            $($more)*
        }
    };
    ($($test:ident),* $(,)?) => {$($crate::on_both_stores!($test with {});)*};
}
