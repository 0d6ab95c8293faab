# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gitsyncs.hearth.dev
spec:
  group: hearth.dev
  names:
    categories:
    - hearth
    kind: GitSync
    plural: gitsyncs
    singular: gitsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .spec.url
      name: URL
      priority: 1
      type: string
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A folder of a Git repository whose manifests are kept applied.
        properties:
          spec:
            description: What to apply, and with whose rights.
            properties:
              allowEmpty:
                description: Accept a folder that has no objects, or is missing. With `prune`, that deletes everything.
                type: boolean
              compose:
                description: Follow the compose project in `path`, and read no manifests.
                nullable: true
                properties:
                  envFiles:
                    description: The files of variables, from `path`. The default is `.env`.
                    items:
                      type: string
                    type: array
                  files:
                    description: The compose files, from `path`. Each overrides those before it. The default is `compose.yaml` and its override.
                    items:
                      type: string
                    type: array
                  profiles:
                    description: The profiles whose services run too.
                    items:
                      type: string
                    type: array
                  secretRef:
                    description: A Secret whose keys are variables. They win over those of the files.
                    nullable: true
                    properties:
                      name:
                        description: Its name.
                        type: string
                    required:
                    - name
                    type: object
                type: object
              decryption:
                description: How files that are encrypted with SOPS are opened.
                nullable: true
                properties:
                  secretRef:
                    description: A Secret whose values are files of age keys, as `age-keygen` writes them.
                    properties:
                      name:
                        description: Its name.
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              deletionPolicy:
                description: What becomes of its objects when it is deleted. The default is `Keep`.
                enum:
                - Keep
                - Delete
                - null
                nullable: true
                type: string
              dependsOn:
                description: GitSyncs that must be Ready before a new commit is applied.
                items:
                  description: A GitSync in the same namespace.
                  properties:
                    name:
                      description: Its name.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              interval:
                description: How often it looks for a new commit. The default is 1m.
                nullable: true
                x-kubernetes-int-or-string: true
              path:
                description: The folder, which is read with all that is under it, or a compose file. The default is the whole repository.
                nullable: true
                type: string
              prune:
                description: Delete what it has applied and the folder no longer has. Volumes are never deleted.
                type: boolean
              ref:
                description: A branch, a tag or a whole commit ID. The default is the repository's main branch.
                nullable: true
                type: string
              secretRef:
                description: A Secret with `username` and `password`, or with `ssh-privatekey` and `known_hosts`. It may have a `ca.crt`.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    type: string
                required:
                - name
                type: object
              serviceAccountName:
                default: ""
                description: The ServiceAccount, in this namespace, with whose rights the objects are read and written.
                type: string
              suspend:
                description: Fetch nothing and repair nothing, until this is unset.
                type: boolean
              url:
                description: An HTTPS, HTTP or SSH URL, or `USER@HOST:PATH`. Under `hearth up` it may be an absolute path.
                type: string
              webhookSecretRef:
                description: A Secret whose `token` signs calls of `/webhooks/NAMESPACE/NAME`. Without one there is no webhook.
                nullable: true
                properties:
                  name:
                    description: Its name.
                    type: string
                required:
                - name
                type: object
            required:
            - url
            type: object
          status:
            description: What has been fetched and applied.
            nullable: true
            properties:
              appliedAt:
                description: When that was.
                format: date-time
                nullable: true
                type: string
              applying:
                description: The ID of a later commit, while only a part of that has been applied.
                nullable: true
                type: string
              commit:
                description: The last commit that was fetched.
                nullable: true
                properties:
                  author:
                    default: ""
                    description: As `NAME <ADDRESS>`.
                    type: string
                  id:
                    default: ""
                    description: Its whole ID.
                    type: string
                  subject:
                    default: ""
                    description: The first line of its message.
                    type: string
                  time:
                    description: When it was committed.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              conditions:
                default: []
                description: "`Ready`, `Reconciling` and `Stalled`."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failures:
                description: What is wrong with the commit.
                items:
                  description: One thing that cannot be read or applied.
                  properties:
                    file:
                      default: ""
                      description: The file of the repository.
                      type: string
                    line:
                      default: 0
                      description: The line of a syntax error, or the one on which the object starts.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    message:
                      default: ""
                      description: What is wrong.
                      type: string
                  type: object
                type: array
              handledRequest:
                description: The last value of the annotation `hearth.dev/sync-request` that a fetch has answered.
                nullable: true
                type: string
              inventory:
                description: The objects that it has applied. It deletes no others.
                items:
                  description: One object that has been applied.
                  properties:
                    apiVersion:
                      default: ""
                      description: That of its kind.
                      type: string
                    file:
                      default: ""
                      description: The file of the repository that declares it.
                      type: string
                    kind:
                      default: ""
                      description: Its kind.
                      type: string
                    name:
                      default: ""
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace, if its kind has them.
                      type: string
                    uid:
                      description: Its UID. It has none here while it is being created.
                      nullable: true
                      type: string
                  type: object
                type: array
              mergesLists:
                description: Whether kustomize's patches merged lists in that commit. It is unset only for one that the first release applied.
                type: boolean
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              revision:
                description: The ID of the last commit that was applied whole.
                nullable: true
                type: string
              source:
                description: Where that commit was read.
                nullable: true
                properties:
                  path:
                    description: The folder. The default is the whole repository.
                    nullable: true
                    type: string
                  ref:
                    description: A branch, a tag or a whole commit ID. The default is the repository's main branch.
                    nullable: true
                    type: string
                  secretRef:
                    description: A Secret with `username` and `password`, or with `ssh-privatekey` and `known_hosts`. It may have a `ca.crt`.
                    nullable: true
                    properties:
                      name:
                        description: Its name.
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: An HTTP, HTTPS, SSH or Git URL, or `USER@HOST:PATH`.
                    type: string
                required:
                - url
                type: object
            type: object
        required:
        - spec
        title: GitSync
        type: object
    served: true
    storage: true
    subresources:
      status: {}
