//! The limits that Hearth enforces. Input past one is refused with a message that names it.

/// The body of one API request, in bytes.
pub const REQUEST_BYTES: usize = 3 << 20;
/// The body of one webhook, in bytes. GitHub sends none that is larger.
pub const WEBHOOK_BYTES: usize = 25 << 20;
/// One stored object, in bytes of JSON. Status and deletion writes may exceed it.
pub const OBJECT_BYTES: usize = 5 << 18;
/// Levels of maps and lists in one document.
pub const NESTING: usize = 100;
/// The entries of any list in an object, unless it has a lower limit of its own.
pub const LIST_ENTRIES: usize = 1000;
/// The same, in a status.
pub const STATUS_LIST_ENTRIES: usize = 10_000;
/// The memory that the maps, lists and values of one request take beside their text, in bytes.
pub const REQUEST_TREE_BYTES: usize = 6 << 20;
/// The same for one manifest file.
pub const MANIFEST_TREE_BYTES: usize = 512 << 20;
/// What the aliases of one YAML file may expand to, in bytes.
pub const ALIAS_BYTES: usize = 3 << 20;
/// One manifest file, in bytes.
pub const MANIFEST_BYTES: usize = 64 << 20;
/// Replicas of one App.
pub const REPLICAS: i32 = 10_000;
/// The values of one Secret or ConfigMap together, in bytes.
pub const DATA_BYTES: usize = 1 << 20;
/// The annotations of one object together, in bytes.
pub const ANNOTATION_BYTES: usize = 256 << 10;
/// One blob, such as the data of a Snapshot, in bytes.
pub const BLOB_BYTES: u64 = 8 << 30;
/// The files of one folder that is deployed together, in bytes.
pub const SOURCE_BYTES: u64 = 1 << 30;
/// The layers of one image. All their names must fit in the options of one mount.
pub const LAYERS: usize = 128;
/// A blob that names other blobs, in bytes.
pub const INDEX_BYTES: usize = 4 << 20;
/// A build file, in bytes.
pub const BUILD_FILE_BYTES: usize = 64 << 10;
/// The Volumes of one Machine. Each is a device of a microVM.
pub const VOLUMES: usize = 8;
/// The Machines of one fork.
pub const FORKS: u16 = 1000;
/// The objects of one GitSync.
pub const SYNCED_OBJECTS: usize = 5000;
/// The memory that they take together, in bytes.
pub const SYNCED_BYTES: usize = 256 << 20;
/// The list of them in its status, in bytes. The GitSync must stay within [`OBJECT_BYTES`], or it could not be edited.
pub const INVENTORY_BYTES: usize = 1 << 20;
/// What one fetch of a GitSync brings, compressed, in bytes.
pub const REPOSITORY_BYTES: u64 = 1 << 30;
