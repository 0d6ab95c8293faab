//! A cluster of the built binary, and the real clients that drive it. Use it only inside `isolated`.

mod api;
mod cluster;
mod registry;

pub use self::api::{Api, Watch};
pub use self::cluster::{Cluster, Store, binary, http_get, until};
pub use self::registry::Registry;

/// Makes two tests of each function that takes a [`Store`].
#[macro_export]
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn embedded() {
                hearth_testbed::isolated(|| super::$test($crate::harness::Store::Embedded));
            }

            #[test]
            fn etcd() {
                hearth_testbed::isolated(|| super::$test($crate::harness::Store::Etcd));
            }
        }
    )*};
}
