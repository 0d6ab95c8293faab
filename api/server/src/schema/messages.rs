//! The protobuf messages of the built-in kinds. The field numbers are those of Kubernetes' `generated.proto` files.

use self::Type::{Bool, Bytes, Integer, Json, List, Message, Pairs, Text, Time};

pub type Fields = &'static [(u32, &'static str, Type)];

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    Bytes,
    Bool,
    Integer,
    Time,
    /// A message whose one field is JSON text.
    Json,
    Message(Fields),
    List(&'static Type),
    Pairs(&'static Type),
}

const TEXTS: Type = List(&Text);
const OWNER: Fields = &[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Bool),
    (7, "blockOwnerDeletion", Bool),
];
const MANAGER: Fields = &[
    (1, "manager", Text),
    (2, "operation", Text),
    (3, "apiVersion", Text),
    (4, "time", Time),
    (6, "fieldsType", Text),
    (7, "fieldsV1", Json),
    (8, "subresource", Text),
];
const REFERENCE: Type = Message(&[
    (1, "kind", Text),
    (2, "namespace", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "resourceVersion", Text),
    (7, "fieldPath", Text),
]);
const RULE: Type = Message(&[
    (1, "verbs", TEXTS),
    (2, "apiGroups", TEXTS),
    (3, "resources", TEXTS),
    (4, "resourceNames", TEXTS),
    (5, "nonResourceURLs", TEXTS),
]);
const SUBJECT: Type =
    Message(&[(1, "kind", Text), (2, "apiGroup", Text), (3, "name", Text), (4, "namespace", Text)]);
const ROLE: Type = Message(&[(1, "apiGroup", Text), (2, "kind", Text), (3, "name", Text)]);
const LEASE: Type = Message(&[
    (1, "holderIdentity", Text),
    (2, "leaseDurationSeconds", Integer),
    (3, "acquireTime", Time),
    (4, "renewTime", Time),
    (5, "leaseTransitions", Integer),
]);
const BOUND_OBJECT: Type =
    Message(&[(1, "kind", Text), (2, "apiVersion", Text), (3, "name", Text), (4, "uid", Text)]);
const TOKEN: Type = Message(&[
    (1, "audiences", TEXTS),
    (3, "boundObjectRef", BOUND_OBJECT),
    (4, "expirationSeconds", Integer),
]);
const RESOURCE_ACCESS: Type = Message(&[
    (1, "namespace", Text),
    (2, "verb", Text),
    (3, "group", Text),
    (4, "version", Text),
    (5, "resource", Text),
    (6, "subresource", Text),
    (7, "name", Text),
]);
const PATH_ACCESS: Type = Message(&[(1, "path", Text), (2, "verb", Text)]);
const METADATA: (u32, &str, Type) = (
    1,
    "metadata",
    Message(&[
        (1, "name", Text),
        (2, "generateName", Text),
        (3, "namespace", Text),
        (5, "uid", Text),
        (6, "resourceVersion", Text),
        (8, "creationTimestamp", Time),
        (11, "labels", Pairs(&Text)),
        (12, "annotations", Pairs(&Text)),
        (13, "ownerReferences", List(&Message(OWNER))),
        (14, "finalizers", List(&Text)),
        (17, "managedFields", List(&Message(MANAGER))),
    ]),
);

pub fn fields_of(kind: &str) -> Option<Fields> {
    Some(match kind {
        "Namespace" | "SelfSubjectReview" => &[METADATA],
        "Event" => &[
            METADATA,
            (2, "involvedObject", REFERENCE),
            (3, "reason", Text),
            (4, "message", Text),
            (5, "source", Message(&[(1, "component", Text), (2, "host", Text)])),
            (6, "firstTimestamp", Time),
            (7, "lastTimestamp", Time),
            (8, "count", Integer),
            (9, "type", Text),
            (10, "eventTime", Time),
            (11, "series", Message(&[(1, "count", Integer), (2, "lastObservedTime", Time)])),
            (12, "action", Text),
            (13, "related", REFERENCE),
            (14, "reportingComponent", Text),
            (15, "reportingInstance", Text),
        ],
        "Lease" => &[METADATA, (2, "spec", LEASE)],
        "ServiceAccount" => &[
            METADATA,
            (2, "secrets", List(&REFERENCE)),
            (3, "imagePullSecrets", List(&Message(&[(1, "name", Text)]))),
            (4, "automountServiceAccountToken", Bool),
        ],
        "TokenRequest" => &[METADATA, (2, "spec", TOKEN)],
        "Role" => &[METADATA, (2, "rules", List(&RULE))],
        "ClusterRole" => &[METADATA, (2, "rules", List(&RULE)), (3, "aggregationRule", Message(&[]))],
        "RoleBinding" | "ClusterRoleBinding" => {
            &[METADATA, (2, "subjects", List(&SUBJECT)), (3, "roleRef", ROLE)]
        }
        "SelfSubjectAccessReview" => &[
            METADATA,
            (
                2,
                "spec",
                Message(&[
                    (1, "resourceAttributes", RESOURCE_ACCESS),
                    (2, "nonResourceAttributes", PATH_ACCESS),
                ]),
            ),
        ],
        "SelfSubjectRulesReview" => &[METADATA, (2, "spec", Message(&[(1, "namespace", Text)]))],
        "ConfigMap" => {
            &[METADATA, (2, "data", Pairs(&Text)), (3, "binaryData", Pairs(&Bytes)), (4, "immutable", Bool)]
        }
        "Secret" => &[
            METADATA,
            (2, "data", Pairs(&Bytes)),
            (3, "type", Text),
            (4, "stringData", Pairs(&Text)),
            (5, "immutable", Bool),
        ],
        "DeleteOptions" => &[
            (1, "gracePeriodSeconds", Integer),
            (2, "preconditions", Message(&[(1, "uid", Text), (2, "resourceVersion", Text)])),
            (3, "orphanDependents", Bool),
            (4, "propagationPolicy", Text),
            (5, "dryRun", List(&Text)),
        ],
        _ => return None,
    })
}
