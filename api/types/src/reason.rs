//! The reasons that Hearth's conditions give. Each is written as the name that it has here.

use std::fmt;

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Why an object stands as it does, in one word. Programs branch on this, and never on the message beside it.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])* $name,)*
            /// One that a newer release or another program has written.
            Other(String),
        }

        impl Reason {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::Other(word) => word,
                }
            }
        }

        impl From<&str> for Reason {
            fn from(word: &str) -> Self {
                match word {
                    $(stringify!($name) => Self::$name,)*
                    _ => Self::Other(word.into()),
                }
            }
        }
    };
}

reasons! {
    Applying,
    BlobNotFound,
    BuildFailed,
    Building,
    /// A new version is on trial, with a share of the requests.
    Canary,
    CanaryFailed,
    CannotStart,
    CommandNotFound,
    ConfigMapNotFound,
    /// A Snapshot's host no longer has what it had saved.
    DataLost,
    DeadlineExceeded,
    DependencyCycle,
    DependencyNotFound,
    DependencyNotReady,
    DiskFull,
    /// A Machine has run, and its host does not have its disk.
    DiskMissing,
    DiskPressure,
    Drained,
    EmptySource,
    Failed,
    FetchFailed,
    Fetching,
    /// Its namespace's policy keeps a Machine from starting.
    ForbiddenByPolicy,
    Free,
    GuestFailed,
    HandedBack,
    HasRoom,
    HostDeleted,
    /// The host of a Machine, or of a Snapshot that is not stored yet, is unreachable. It goes on if that returns.
    HostLost,
    ImageBuilding,
    ImageDenied,
    ImageFailed,
    ImageInvalid,
    ImageNotFound,
    ImagePullFailed,
    ImageTooLarge,
    InUse,
    Interrupted,
    Invalid,
    InvalidManifest,
    MachineDeleted,
    MachineNotFound,
    MachineNotStarted,
    /// Work is not begun, because it may have been done since the backup that was restored.
    MayHaveRun,
    MemoryNotRestorable,
    New,
    NoVmm,
    NotMoved,
    NotReady,
    OutOfMemory,
    PathTooLong,
    Pending,
    PlacementDeleted,
    Progressing,
    Proving,
    PruneFailed,
    Ready,
    /// A Machine's record on its host is damaged, or is from a newer release.
    RecordUnreadable,
    Refused,
    ReleaseFailed,
    /// An App waits for its release step.
    Releasing,
    Restarting,
    Retrying,
    RolledBack,
    Running,
    /// A Snapshot could not be taken, and its host tries again.
    SaveFailed,
    ScaledToZero,
    ScalingDown,
    Scheduled,
    SecretNotFound,
    ServiceAccountNotFound,
    SnapshotNotFound,
    SnapshotNotReady,
    SomeResourcesRemain,
    /// A Machine's host could not make its container or microVM, and keeps trying.
    StartFailed,
    Starting,
    Stopped,
    Storing,
    Succeeded,
    Superseded,
    SuspendFailed,
    Suspended,
    Suspending,
    Taking,
    /// The host of a deleted Machine could not remove all of it.
    TeardownFailed,
    Terminating,
    TooLarge,
    Unhealthy,
    Unplaceable,
    /// A Host has not renewed its Lease in time.
    Unreachable,
    Updating,
    /// The host of a Volume is out of reach. The Machines that wait for the Volume have this too.
    VolumeHostLost,
    VolumeInUse,
    VolumeIsolation,
    VolumeMissing,
    VolumeNotFound,
    VolumesApart,
    Waiting,
    WaitingForRoom,
    WaitingForVolume,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
