//! Runs one test on containers and on microVMs. In a microVM, an image with Python stands in for `host`.

use std::cell::Cell;

thread_local! {
    static IN_MICROVM: Cell<bool> = const { Cell::new(false) };
}

pub fn in_microvm() -> bool {
    IN_MICROVM.get()
}

/// Every cluster that `test` starts runs its machines as emulated microVMs.
pub fn as_microvm(test: fn()) {
    IN_MICROVM.set(true);
    test();
    IN_MICROVM.set(false);
}

pub fn guest_kernel() -> String {
    std::env::var("HEARTH_TEST_KERNEL").expect("hack/test unpacks a kernel, and says where it is")
}

/// Makes two tests of each function. The microVM halves of the `slow` ones run only with `hack/test --full`.
#[macro_export]
macro_rules! in_both_isolations {
    (core: [$($core:ident),* $(,)?], slow: [$($slow:ident),* $(,)?] $(,)?) => {
        $($crate::in_both_isolations!($core);)*
        $($crate::in_both_isolations!($slow, ignore = "slow: hack/test --full runs it");)*
    };
    ($test:ident $(, $ignore:meta)?) => {
        mod $test {
            #[test]
            fn container() {
                hearth_testbed::isolated(super::$test);
            }

            #[test]
            $(#[$ignore])?
            fn microvm() {
                hearth_testbed::isolated(|| $crate::harness::as_microvm(super::$test));
            }
        }
    };
}
