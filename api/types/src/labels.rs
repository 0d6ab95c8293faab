//! Labels, finalizers and namespaces to which Hearth gives a meaning.

/// On a Machine: the App that it is a replica of.
pub const APP: &str = "hearth.dev/app";
/// On a Machine: a hash of the template that it was made from.
pub const TEMPLATE: &str = "hearth.dev/template";
/// An annotation in an App's template, which `hearth rollout restart` sets.
pub const RESTARTED_AT: &str = "hearth.dev/restarted-at";
/// An annotation of an App: why it was last changed. Its history keeps that.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// An annotation of an App: the Git commit that last changed it. Its history keeps that.
pub const COMMIT: &str = "hearth.dev/commit";
/// An annotation in an App's resolved template: a hash of what it reads from Secrets and ConfigMaps.
pub const INPUTS: &str = "hearth.dev/inputs";
/// On a Machine: the Task that it is an attempt of.
pub const TASK: &str = "hearth.dev/task";
/// An annotation of a Task. Each new value asks for one run.
pub const RUN_REQUEST: &str = "hearth.dev/run-request";
/// An annotation of a GitSync. Each new value asks for a fetch.
pub const SYNC_REQUEST: &str = "hearth.dev/sync-request";
/// An annotation of an object that a GitSync has applied: that GitSync, as `NAMESPACE/NAME`.
pub const GIT_SYNC: &str = "hearth.dev/git-sync";
/// An annotation that, if it is `false`, keeps a GitSync from deleting its object.
pub const PRUNE: &str = "hearth.dev/prune";
/// An annotation of a new Volume: the DeletedVolume whose data it is to have.
pub const RESTORES: &str = "hearth.dev/restores";
/// An annotation of a Machine or an App. Each new value gives its URLs a new token, and ends the earlier ones.
pub const TOKEN_ROTATED_AT: &str = "hearth.dev/token-rotated-at";
/// An annotation of the namespace [`HOST_LEASE_NAMESPACE`]: the cluster has had NamespacePolicies from then on.
pub const POLICIES_SINCE: &str = "hearth.dev/policies-since";
/// On a Volume: it is that of a PersistentVolumeClaim. Its size is then only a limit, and nothing is reserved for it.
pub const OF_CLAIM: &str = "hearth.dev/of-claim";
/// On a Placement whose Machine has Volumes.
pub const HAS_VOLUMES: &str = "hearth.dev/has-volumes";
/// An annotation of a Machine: the Hosts that could not start it, with commas between.
pub const FAILED_ON: &str = "hearth.dev/failed-on";
/// An annotation of an Image that a NamespacePolicy shares with its namespace: the original, as `NAMESPACE/NAME`.
pub const SHARED_FROM: &str = "hearth.dev/shared-from";
/// A label and an annotation of a Machine that `hearth fork` has made: the Machine that it is a copy of.
pub const FORKED_FROM: &str = "hearth.dev/forked-from";
/// An annotation of a Task or a Machine: when it came back from a backup, which does not know what it has done since.
pub const RESTORED_AT: &str = "hearth.dev/restored-at";
/// An annotation of a restored Task that owed a run: its generation and that run's number, as in `2/5`.
pub const RESTORED_OWING: &str = "hearth.dev/restored-owing";
/// An annotation of a silent Host's Lease: when the store last proved that it takes writes.
pub const PROBED_AT: &str = "hearth.dev/probed-at";
/// An annotation of a Placement: it is deleted only because its Host was, so its disk is not to be erased.
pub const ABANDONED: &str = "hearth.dev/abandoned";
/// An annotation of a Placement: another Host would take its Machine, if this one has never run it and hands it back.
pub const RECALLED: &str = "hearth.dev/recalled";
/// On a Machine: the Image that it builds.
pub const IMAGE: &str = "hearth.dev/image";
/// An annotation of an Image from a folder: its next deploy builds a Dockerfile that has no build file beside it.
pub const TAKES_DOCKERFILE: &str = "hearth.dev/takes-dockerfile";
/// On a Machine that builds: the key under which its result is to be cached.
pub const BUILD: &str = "hearth.dev/build";
/// On a Machine that builds: what its host uploads if it succeeds, which is one of the values below.
pub const SAVES: &str = "hearth.dev/saves";
pub const SAVES_CHANGES: &str = "changes";
pub const SAVES_SOURCE: &str = "source";
/// The files that it has picked for a later step.
pub const SAVES_PICKED: &str = "picked";
/// A list of two blobs: its changes, and the files that it has picked.
pub const SAVES_BOTH: &str = "changes-and-picked";
/// How its image asks to be run.
pub const SAVES_CONFIG: &str = "config";
/// An annotation of an Image from a Dockerfile: the file and the stage that its deploys have named, as JSON.
pub const DOCKERFILE: &str = "hearth.dev/dockerfile";
/// An annotation of an App: the fields that its deploys take from EXPOSE and HEALTHCHECK, with their values, as JSON.
pub const FROM_DOCKERFILE: &str = "hearth.dev/from-dockerfile";
/// On a Secret that `hearth deploy --env-file` has made: its App.
pub const ENV_FILE_OF: &str = "hearth.dev/env-file-of";
/// An annotation of an Image that `hearth image promote` has written: the original, as `NAMESPACE/NAME`.
pub const PROMOTED_FROM: &str = "hearth.dev/promoted-from";
/// On a Host: its own name, so that a `hostSelector` can pick it.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// On a Host: its operating system.
pub const OS: &str = "kubernetes.io/os";
/// On a Host: its processor architecture, as OCI images spell it.
pub const ARCH: &str = "kubernetes.io/arch";

/// Keeps a Machine, or a Pod that is being deleted, until its Placement is gone.
pub const MACHINE_FINALIZER: &str = "hearth.dev/placement";
/// Keeps a Placement until its host has removed the machine.
pub const PLACEMENT_FINALIZER: &str = "hearth.dev/teardown";
/// Keeps a Volume until no Machine writes to it, and a DeletedVolume until its host has erased it.
pub const VOLUME_FINALIZER: &str = "hearth.dev/data";
/// Keeps a GitSync with `deletionPolicy: Delete` until it has deleted its objects.
pub const SYNC_FINALIZER: &str = "hearth.dev/inventory";
/// Keeps a deleted Namespace until it is empty.
pub const NAMESPACE_FINALIZER: &str = "hearth.dev/contents";
/// Keeps a deleted CustomResourceDefinition until its objects are gone.
pub const DEFINITION_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
/// Keeps an owner until its dependents are gone.
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
/// Keeps an owner until no dependent names it.
pub const ORPHAN_FINALIZER: &str = "orphan";

/// The namespace of objects that name none.
pub const DEFAULT_NAMESPACE: &str = "default";
/// Charts expect this namespace.
pub const SYSTEM_NAMESPACE: &str = "kube-system";
/// The namespace that holds one Lease for each Host.
pub const HOST_LEASE_NAMESPACE: &str = "hearth-hosts";

/// On a Machine of an App: replace it as in a rollout. `hearth drain` sets it.
pub const EVICT: &str = "hearth.dev/evict";
