# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: images.hearth.dev
spec:
  group: hearth.dev
  names:
    categories:
    - all
    - hearth
    kind: Image
    plural: images
    singular: image
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.from
      name: From
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A root filesystem, built from source or imported. Machines run it with `imageRef`.
        properties:
          spec:
            description: What to build. Set exactly one of `from`, `fromRef`, `fromSnapshot` and `archive`, or else `dockerfile`.
            properties:
              archive:
                description: The blob that `hearth image import` has uploaded.
                nullable: true
                type: string
              attempt:
                description: Raise it to try a failed build again, or to fetch a Git branch again.
                format: uint32
                minimum: 0.0
                type: integer
              deadline:
                description: The build fails if it takes longer than this. The default is 30m.
                nullable: true
                x-kubernetes-int-or-string: true
              dockerfile:
                description: A Dockerfile to build, in place of `packages`, `run` and `steps`.
                nullable: true
                properties:
                  args:
                    additionalProperties:
                      type: string
                    description: Values for its `ARG` instructions.
                    type: object
                  path:
                    description: Where it is in the source. The default is `Dockerfile`.
                    nullable: true
                    type: string
                  target:
                    description: The stage to build. The default is the last.
                    nullable: true
                    type: string
                  text:
                    description: The Dockerfile itself, in place of `path`. With it, an uploaded source is taken whole, whatever `.dockerignore` says.
                    nullable: true
                    type: string
                type: object
              env:
                description: Variables for the build alone, such as a proxy or a token.
                items:
                  description: One environment variable.
                  properties:
                    name:
                      description: The variable's name.
                      type: string
                    value:
                      description: Its value. `$(NAME)` expands to an earlier variable, and `$$` to `$`.
                      nullable: true
                      type: string
                    valueFrom:
                      description: Where its value comes from, in place of `value`.
                      nullable: true
                      properties:
                        configMapKeyRef:
                          description: A key of a ConfigMap.
                          nullable: true
                          properties:
                            key:
                              description: The key in it.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            optional:
                              description: Start without the variable if the object or key is missing.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          description: A fact about the Machine.
                          nullable: true
                          properties:
                            fieldPath:
                              description: |-
                                `metadata.name`, `metadata.namespace`, `metadata.uid`, `status.host` or `status.address`.
                                A Pod's `spec.nodeName` and `status.podIP` work too.
                              type: string
                          required:
                          - fieldPath
                          type: object
                        secretKeyRef:
                          description: A key of a Secret.
                          nullable: true
                          properties:
                            key:
                              description: The key in it.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            optional:
                              description: Start without the variable if the object or key is missing.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              from:
                description: |-
                  The base: an OCI image such as `debian:12-slim`, or `host`. Its tag is looked up once. With `dockerfile`, it is
                  only what Git runs in, and the default is `host`.
                nullable: true
                type: string
              fromRef:
                description: Another Image as the base. This one is built again when that changes.
                nullable: true
                type: string
              fromSnapshot:
                description: "A Snapshot as the base: its files, and none of its processes. It is read once, and can be deleted afterwards."
                nullable: true
                type: string
              imagePullSecret:
                description: A Secret with the credentials for the registry of `from`, or those of the Dockerfile's bases.
                nullable: true
                type: string
              isolation:
                description: What the build runs in. The default is `Container`.
                enum:
                - Container
                - MicroVM
                - null
                nullable: true
                type: string
              packages:
                description: What to install with the base's package manager, before the source is added.
                items:
                  type: string
                type: array
              ready:
                description: "For sandboxes that E2B's clients make of it: a shell command that succeeds once `start` is ready."
                nullable: true
                type: string
              rebuild:
                description: Raise it to look the base up again, and to build without what has been cached.
                format: uint32
                minimum: 0.0
                type: integer
              resources:
                description: What the build reserves. The defaults are a sandbox's.
                properties:
                  cpu:
                    description: The share of CPU that is reserved. It can use more while the host has some idle. The default is 100m.
                    x-kubernetes-preserve-unknown-fields: true
                  cpuLimit:
                    description: The most CPU that it may use. There is no default.
                    x-kubernetes-preserve-unknown-fields: true
                  disk:
                    description: The disk space that is reserved for what it writes, and the most that it may use. The default is 1Gi, and 4Gi for a sandbox.
                    x-kubernetes-preserve-unknown-fields: true
                  memory:
                    description: The memory that is reserved, and the most that it may use. The default is 256Mi, and 1Gi for a sandbox.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              run:
                description: Shell commands, which root runs in turn in the working folder.
                items:
                  type: string
                type: array
              source:
                description: The files for `/app`, which becomes the working folder. With `dockerfile`, they are its context.
                nullable: true
                properties:
                  blob:
                    description: A tar archive in the namespace's blob store, such as `hearth deploy` uploads.
                    nullable: true
                    type: string
                  git:
                    description: A repository, which is cloned in a Machine.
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
              start:
                description: The shell command that Machines run. The default is the base's command.
                nullable: true
                type: string
              steps:
                description: What is done after `run`, with a user and a cached layer for each step.
                items:
                  description: One step. Set exactly one of `run`, `copy`, `env` and `workingDir`, or only `user`.
                  properties:
                    cacheKey:
                      description: Any text. With another, the step is done again, and so are those after it.
                      type: string
                    copy:
                      description: Files to add.
                      nullable: true
                      properties:
                        blob:
                          description: A tar archive in the namespace's blob store.
                          type: string
                        from:
                          description: A file in that archive, or a folder whose contents are meant.
                          type: string
                        mode:
                          description: The mode for all of it, such as `0755`.
                          nullable: true
                          type: string
                        to:
                          description: Where it goes. A relative path starts where a command would run.
                          type: string
                      required:
                      - blob
                      - from
                      - to
                      type: object
                    env:
                      description: Variables for later steps and for Machines, each as `NAME=VALUE`. `$NAME` and `${NAME}` expand to earlier ones.
                      items:
                        type: string
                      type: array
                    run:
                      description: A shell command. It runs in bash if the image has that, and at the user's home if there is no working folder.
                      nullable: true
                      type: string
                    user:
                      description: Who runs the command, or owns the files. By itself, it is the user of later steps and of Machines.
                      nullable: true
                      type: string
                    workingDir:
                      description: The working folder of later steps and of Machines.
                      nullable: true
                      type: string
                  type: object
                type: array
            type: object
          status:
            description: What has been built.
            nullable: true
            properties:
              cache:
                description: Results that every build in the namespace may use, the latest last.
                items:
                  description: The result of one part of a build.
                  properties:
                    commit:
                      description: "For a checkout: its commit."
                      nullable: true
                      type: string
                    digest:
                      description: The blob that describes it.
                      type: string
                    key:
                      description: A hash of all that went into it.
                      type: string
                  required:
                  - digest
                  - key
                  type: object
                type: array
              commit:
                description: The commit that it was built from.
                nullable: true
                type: string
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
              digest:
                description: The result of the last build that succeeded.
                nullable: true
                type: string
              failure:
                description: Why the latest build failed.
                nullable: true
                properties:
                  exitCode:
                    description: The step's exit code, if it came to an end.
                    format: int32
                    nullable: true
                    type: integer
                  key:
                    default: ""
                    description: The key that its result would have had.
                    type: string
                  lastLines:
                    default: []
                    description: The end of what it printed.
                    items:
                      type: string
                    type: array
                  step:
                    default: ""
                    description: The step, such as `run 2 (make)`.
                    type: string
                type: object
              machines:
                description: The Machines of the latest build, in order. Their logs outlast them.
                items:
                  type: string
                type: array
              notes:
                description: What in its spec had no effect on the last build that succeeded.
                items:
                  type: string
                type: array
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              startedAt:
                description: When the latest build asked for its first Machine.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Image
        type: object
    served: true
    storage: true
    subresources:
      status: {}
