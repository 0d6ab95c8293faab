# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: snapshots.hearth.dev
spec:
  group: hearth.dev
  names:
    categories:
    - all
    - hearth
    kind: Snapshot
    plural: snapshots
    singular: snapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.machine
      name: Machine
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.bytes
      name: Bytes
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A copy of a Machine's disk, and of a microVM's memory, taken once. Machines start from it with `snapshotRef`.
        properties:
          spec:
            description: What to save, and for how long.
            properties:
              keepFor:
                description: Delete the Snapshot this long after it was created. Without this it is kept.
                nullable: true
                x-kubernetes-int-or-string: true
              machine:
                description: The Machine to save. It may be running, suspended or finished. This cannot change.
                type: string
            required:
            - machine
            type: object
          status:
            description: What the Snapshot holds.
            nullable: true
            properties:
              addedBytes:
                description: How many of those bytes it added. A microVM's Snapshot shares the rest with earlier ones.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              bytes:
                description: Its size in the blob store. Until it is there, Machines start from it only on the host that took it.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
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
              holds:
                description: |-
                  What it holds. For a container that is its `Disk`: what it has written on top of its image.
                  For a microVM that has processes, it is its `Memory` too.
                items:
                  enum:
                  - Memory
                  - Disk
                  type: string
                type: array
              host:
                description: The Host that takes it.
                nullable: true
                type: string
              machineUid:
                description: The UID of the Machine that it is of.
                nullable: true
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              omittedVolumes:
                description: The Volumes that the Machine had. Their data is not in it.
                items:
                  type: string
                type: array
              platform:
                description: "If it holds memory: the `vmm.platform` of the hosts on which its processes can go on."
                nullable: true
                type: string
              source:
                description: The Machine's spec at that moment, with its image named by digest. Machines that start from it inherit this.
                nullable: true
                properties:
                  args:
                    description: Replaces the image's arguments. `$(NAME)` expands to a variable.
                    items:
                      type: string
                    type: array
                  bootFromDisk:
                    description: |-
                      For a microVM whose saved memory its host cannot restore: give up its processes, and boot from its disk.
                      Without this it is Stalled, and keeps both.
                    type: boolean
                  command:
                    description: Replaces the image's entrypoint and drops its arguments. `$(NAME)` expands to a variable.
                    items:
                      type: string
                    type: array
                  docker:
                    description: "For a microVM: give it what Docker needs to run inside, which is more kernel modules and a `/var/lib/docker` that is no overlay."
                    type: boolean
                  env:
                    description: Environment variables. They win over `envFrom` and over the image's.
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
                  envFrom:
                    description: Secrets and ConfigMaps whose every key becomes a variable.
                    items:
                      description: A Secret or ConfigMap whose every key becomes a variable. Set exactly one reference.
                      properties:
                        configMapRef:
                          description: A ConfigMap.
                          nullable: true
                          properties:
                            name:
                              description: The object's name.
                              type: string
                            optional:
                              description: Start without its variables if it is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                        prefix:
                          description: Text to put before each name.
                          nullable: true
                          type: string
                        secretRef:
                          description: A Secret.
                          nullable: true
                          properties:
                            name:
                              description: The object's name.
                              type: string
                            optional:
                              description: Start without its variables if it is missing.
                              type: boolean
                          required:
                          - name
                          type: object
                      type: object
                    type: array
                  expose:
                    description: Ports that the gateway serves, each at a URL of its own.
                    nullable: true
                    properties:
                      anyPort:
                        description: Serve every port, also one that is not in `ports`.
                        type: boolean
                      auth:
                        description: "`Token`, the default, lets in only requests with the token from `hearth url`. `None` lets in all."
                        enum:
                        - Token
                        - None
                        - null
                        nullable: true
                        type: string
                      e2b:
                        description: Let E2B's clients run commands and move files in it, with a token of their own.
                        type: boolean
                      hostHeader:
                        description: The `Host` header that its server gets in place of the URL's, for one that checks that. `${PORT}` stands for the port.
                        nullable: true
                        type: string
                      ports:
                        default: []
                        description: The ports, which must speak HTTP.
                        items:
                          format: uint16
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                        type: array
                    type: object
                  files:
                    description: Folders that hold one file for each key of a Secret or ConfigMap.
                    items:
                      description: A folder in memory with one file for each key, or with `key` one file alone. Set exactly one of `secret` and `configMap`.
                      properties:
                        configMap:
                          description: The name of a ConfigMap.
                          nullable: true
                          type: string
                        key:
                          description: The one key to put at `path`. The image's other files in that folder stay.
                          nullable: true
                          type: string
                        mode:
                          description: The files' permissions. The default is 0644. They belong to the Machine's user.
                          format: uint32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        path:
                          description: The absolute path of the folder, or with `key` of the file. It hides whatever the image has there.
                          type: string
                        secret:
                          description: The name of a Secret.
                          nullable: true
                          type: string
                      required:
                      - path
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - path
                    x-kubernetes-list-type: map
                  gracePeriod:
                    description: How long the command has between the stop signal and SIGKILL. The default is 30s.
                    nullable: true
                    x-kubernetes-int-or-string: true
                  hostSelector:
                    additionalProperties:
                      type: string
                    description: Labels that its Host must have.
                    type: object
                  image:
                    description: An OCI image such as `python:3.12-slim`, or `host` for the host's own programs and libraries.
                    nullable: true
                    type: string
                  imagePullSecret:
                    description: A Secret of type `kubernetes.io/dockerconfigjson` with the registry's credentials.
                    nullable: true
                    type: string
                  imageRef:
                    description: "In place of `image`: an Image, as `NAME`, or one build of it, as `NAME@DIGEST`."
                    nullable: true
                    type: string
                  isolation:
                    description: What separates the Machine from its host. The default is `Container`.
                    enum:
                    - Container
                    - MicroVM
                    - null
                    nullable: true
                    type: string
                  lifetime:
                    description: When it is suspended, and when it is deleted.
                    properties:
                      expiresAt:
                        description: Delete it at this time, such as `2030-01-01T00:00:00Z`.
                        format: date-time
                        nullable: true
                        type: string
                      max:
                        description: Delete it this long after it was created.
                        nullable: true
                        x-kubernetes-int-or-string: true
                      maxSuspended:
                        description: Delete it when it has been suspended or stopped for this long.
                        nullable: true
                        x-kubernetes-int-or-string: true
                      onExpiry:
                        description: "What happens at `expiresAt`: `Delete`, the default, or `Suspend` or `Stop`, which set its `state` and remove that time."
                        enum:
                        - Delete
                        - Suspend
                        - Stop
                        type: string
                      suspendAfterIdle:
                        description: Suspend it when it has had no foreground exec and no open request for this long. The next request wakes it.
                        nullable: true
                        x-kubernetes-int-or-string: true
                    type: object
                  liveness:
                    description: Decides whether the command is stopped as hung.
                    nullable: true
                    properties:
                      exec:
                        description: Passes if a command exits with 0.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell is involved.
                            items:
                              type: string
                            type: array
                        required:
                        - command
                        type: object
                      failureThreshold:
                        description: Failures in a row that make the probe fail. The default is 3.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      httpGet:
                        description: Passes if a GET is answered with a status from 200 to 399.
                        nullable: true
                        properties:
                          httpHeaders:
                            description: Headers to send.
                            items:
                              description: One header of a request.
                              properties:
                                name:
                                  description: The header's name.
                                  type: string
                                value:
                                  description: The header's value.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            type: array
                          path:
                            description: The path to ask for. The default is `/`.
                            nullable: true
                            type: string
                          port:
                            description: The default is the Machine's `port`.
                            format: uint16
                            maximum: 65535.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          scheme:
                            description: Only `HTTP`.
                            nullable: true
                            type: string
                        type: object
                      initialDelaySeconds:
                        description: Seconds from the command's start to the first check. The default is 0.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      periodSeconds:
                        description: Seconds between checks. The default is 10. Until it first passes, readiness is checked sooner.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      successThreshold:
                        description: Passes in a row that make the probe pass. The default is 1, and liveness allows no other.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tcpSocket:
                        description: Passes if a port accepts a connection.
                        nullable: true
                        properties:
                          port:
                            description: The default is the Machine's `port`.
                            format: uint16
                            maximum: 65535.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                      timeoutSeconds:
                        description: Seconds after which a check has failed. The default is 1.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  network:
                    description: Limits on its traffic.
                    properties:
                      egress:
                        description: |-
                          What it may connect to. By default that is its namespace and the internet, and private ranges unless it is a sandbox.
                          Other namespaces are never allowed, and of the hosts only the gateways' ports are.
                        nullable: true
                        properties:
                          allow:
                            description: |-
                              What it may reach. A private range opens to a sandbox only by a rule within that range, and a server, etcd, bucket or
                              metadata service only by its own address.
                            items:
                              description: A range of addresses, or some of their ports.
                              properties:
                                cidr:
                                  description: Such as `192.0.2.0/24`, or `192.0.2.7/32` for one address.
                                  type: string
                                ports:
                                  description: TCP and UDP ports, such as `443` or `"8000-8099"`. With none, the rule is for all traffic.
                                  items:
                                    description: IntOrString is a type that can hold an int32 or a string.  When used in JSON or YAML marshalling and unmarshalling, it produces or consumes the inner type.  This allows you to have, for example, a JSON field that can accept a name or number.
                                    x-kubernetes-int-or-string: true
                                  type: array
                              required:
                              - cidr
                              type: object
                            type: array
                          default:
                            description: "`Allow`, or `Deny` to refuse all but `allow`, name servers and its own namespace included."
                            enum:
                            - Allow
                            - Deny
                            - null
                            nullable: true
                            type: string
                          deny:
                            description: What it may not reach.
                            items:
                              description: A range of addresses, or some of their ports.
                              properties:
                                cidr:
                                  description: Such as `192.0.2.0/24`, or `192.0.2.7/32` for one address.
                                  type: string
                                ports:
                                  description: TCP and UDP ports, such as `443` or `"8000-8099"`. With none, the rule is for all traffic.
                                  items:
                                    description: IntOrString is a type that can hold an int32 or a string.  When used in JSON or YAML marshalling and unmarshalling, it produces or consumes the inner type.  This allows you to have, for example, a JSON field that can accept a name or number.
                                    x-kubernetes-int-or-string: true
                                  type: array
                              required:
                              - cidr
                              type: object
                            type: array
                          hosts:
                            description: Host names that it may call by HTTP and TLS, such as `pypi.org` or `*.github.com`, with a port if that is not 80 or 443.
                            items:
                              type: string
                            type: array
                        type: object
                      headers:
                        description: Headers that its host adds to its HTTPS requests, from Secrets that it cannot read.
                        items:
                          description: A header that the Machine's host sets in its HTTPS requests to one host name. The value never enters the Machine.
                          properties:
                            host:
                              description: Such as `api.example.com` or `*.example.com`, with a port if that is not 443. Egress rules must allow it too.
                              type: string
                            name:
                              description: The header's name. One that the request has already is replaced.
                              type: string
                            prefix:
                              description: What comes before the Secret's value, such as `Bearer `.
                              type: string
                            secretKeyRef:
                              description: Where the value is. Blanks and line breaks around it are dropped.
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
                          required:
                          - host
                          - name
                          - secretKeyRef
                          type: object
                        nullable: true
                        type: array
                      ingress:
                        description: "Which Machines may connect to it: those of its `Namespace`, or `None`, which is the default for a sandbox."
                        enum:
                        - None
                        - Namespace
                        - null
                        nullable: true
                        type: string
                    type: object
                  port:
                    description: The TCP port that it serves. With no readiness probe, it is ready once this accepts connections.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  readiness:
                    description: Decides whether it gets traffic.
                    nullable: true
                    properties:
                      exec:
                        description: Passes if a command exits with 0.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell is involved.
                            items:
                              type: string
                            type: array
                        required:
                        - command
                        type: object
                      failureThreshold:
                        description: Failures in a row that make the probe fail. The default is 3.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      httpGet:
                        description: Passes if a GET is answered with a status from 200 to 399.
                        nullable: true
                        properties:
                          httpHeaders:
                            description: Headers to send.
                            items:
                              description: One header of a request.
                              properties:
                                name:
                                  description: The header's name.
                                  type: string
                                value:
                                  description: The header's value.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            type: array
                          path:
                            description: The path to ask for. The default is `/`.
                            nullable: true
                            type: string
                          port:
                            description: The default is the Machine's `port`.
                            format: uint16
                            maximum: 65535.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          scheme:
                            description: Only `HTTP`.
                            nullable: true
                            type: string
                        type: object
                      initialDelaySeconds:
                        description: Seconds from the command's start to the first check. The default is 0.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      periodSeconds:
                        description: Seconds between checks. The default is 10. Until it first passes, readiness is checked sooner.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      successThreshold:
                        description: Passes in a row that make the probe pass. The default is 1, and liveness allows no other.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tcpSocket:
                        description: Passes if a port accepts a connection.
                        nullable: true
                        properties:
                          port:
                            description: The default is the Machine's `port`.
                            format: uint16
                            maximum: 65535.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                      timeoutSeconds:
                        description: Seconds after which a check has failed. The default is 1.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  resources:
                    description: What it reserves on its host, and what it may use.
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
                  restart:
                    description: When the command runs again after it ends. The default is `Never`, and `Always` in an App.
                    enum:
                    - Always
                    - OnFailure
                    - Never
                    - null
                    nullable: true
                    type: string
                  sandbox:
                    description: |-
                      Ignore the image's command and stay up for exec, also after a `command` of its own has ended.
                      A sandbox must name its `isolation`.
                    type: boolean
                  snapshotRef:
                    description: |-
                      In place of `image`: a Snapshot to start from. The Machine inherits all that it holds and its spec, and
                      may set only `env`, `port`, `restart`, `resources`, `hostSelector` and the fields that can change.
                    nullable: true
                    type: string
                  state:
                    description: "`Running`, the default; `Suspended`, which stops its processes where they are; or `Stopped`, which ends them and keeps its disk."
                    enum:
                    - Running
                    - Suspended
                    - Stopped
                    - null
                    nullable: true
                    type: string
                  stopSignal:
                    description: The signal that asks the command to end, such as `SIGINT`. The default is the image's, or else SIGTERM.
                    nullable: true
                    type: string
                  user:
                    description: "Who runs the command: `NAME`, `UID`, or either with `:GROUP`. The default is the image's."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  volumes:
                    description: Volumes, and where each appears. The Machine runs on the host that has them.
                    items:
                      description: One Volume in a Machine.
                      properties:
                        name:
                          description: The Volume's name.
                          type: string
                        path:
                          description: An absolute path. It hides whatever the image has there.
                          type: string
                        readOnly:
                          description: It cannot write there, and other containers that say so, or are `shared`, can have the Volume at the same time.
                          type: boolean
                        shared:
                          description: It can write there, and so can other containers that say so.
                          type: boolean
                      required:
                      - name
                      - path
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - path
                    x-kubernetes-list-type: map
                  workingDir:
                    description: Where the command starts. It is created if it is missing. The default is the image's.
                    nullable: true
                    type: string
                type: object
              takenAt:
                description: The moment that it shows.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Snapshot
        type: object
    selectableFields:
    - jsonPath: .status.host
    served: true
    storage: true
    subresources:
      status: {}
