//! What a request can do, and to which part of an object.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }
}

/// A part of an object that has a URL of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subresource {
    Status,
    Scale,
    Log,
    Guest,
    Wake,
    Preview,
    Data,
    Blobs,
    Logs,
    Token,
    Exec,
    Attach,
    PortForward,
    Usage,
    Eviction,
    Containers,
    Backups,
    Transfer,
}

impl Subresource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Scale => "scale",
            Self::Log => "log",
            Self::Guest => "guest",
            Self::Wake => "wake",
            Self::Preview => "preview",
            Self::Data => "data",
            Self::Blobs => "blobs",
            Self::Logs => "logs",
            Self::Token => "token",
            Self::Usage => "usage",
            Self::Eviction => "eviction",
            Self::Containers => "containers",
            Self::Backups => "backups",
            Self::Transfer => "transfer",
            Self::Exec => "exec",
            Self::Attach => "attach",
            Self::PortForward => "portforward",
        }
    }

    pub fn verbs(self) -> &'static [Verb] {
        match self {
            Self::Status | Self::Scale => &[Verb::Get, Verb::Patch, Verb::Update],
            Self::Usage | Self::Logs | Self::Preview => &[Verb::Get],
            Self::Guest | Self::Containers => &[Verb::Create, Verb::Delete, Verb::Get, Verb::Update],
            Self::Backups => &[Verb::Create, Verb::Delete, Verb::Get],
            Self::Transfer => &[Verb::Create, Verb::Delete, Verb::Update],
            Self::Wake | Self::Token | Self::Eviction => &[Verb::Create],
            Self::Log | Self::Data | Self::Blobs => &[Verb::Get, Verb::Update],
            Self::Exec | Self::Attach | Self::PortForward => &[Verb::Create, Verb::Get],
        }
    }

    /// Whether it leads to a Machine or the blob store, and not to the object.
    pub fn is_stream(self) -> bool {
        match self {
            Self::Status | Self::Scale | Self::Preview | Self::Token | Self::Eviction => false,
            Self::Log
            | Self::Logs
            | Self::Guest
            | Self::Containers
            | Self::Wake
            | Self::Data
            | Self::Blobs
            | Self::Backups
            | Self::Transfer
            | Self::Exec
            | Self::Attach
            | Self::PortForward
            | Self::Usage => true,
        }
    }
}
