# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumes.hearth.dev
spec:
  group: hearth.dev
  names:
    categories:
    - hearth
    kind: Volume
    plural: volumes
    singular: volume
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.size
      name: Size
      type: string
    - jsonPath: .status.used
      name: Used
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.machine
      name: Machine
      type: string
    - jsonPath: .status.host
      name: Host
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.backup.lastSucceededAt
      name: Backup
      priority: 1
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A disk that is made on the host of its first Machine, and outlives it. One Machine at a time has it.
        properties:
          spec:
            description: How large it is, and how it is backed up.
            properties:
              backup:
                description: When it is backed up, and which backups are kept.
                nullable: true
                properties:
                  before:
                    description: A command to run first, in a Machine or Pod that has the Volume. If it fails, so does the backup.
                    items:
                      type: string
                    type: array
                  container:
                    description: "Where that runs, if several have the Volume: the name of a Pod's container, of an App or of a Machine."
                    nullable: true
                    type: string
                  keep:
                    description: Which backups are kept. The default is the last 3, 7 daily and 4 weekly ones.
                    nullable: true
                    properties:
                      daily:
                        description: The same for days, in UTC.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      hourly:
                        description: The newest of each hour, for so many hours that have one.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      last:
                        description: So many of the newest.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      monthly:
                        description: The same for months.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      weekly:
                        description: The same for weeks.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                    type: object
                  schedule:
                    description: Five cron fields such as `30 2 * * *`, or a word such as `@daily`. With none, only `hearth volume backup` takes one.
                    nullable: true
                    type: string
                  timeZone:
                    description: That of the schedule, such as `Europe/Berlin`. The default is UTC.
                    nullable: true
                    type: string
                  timeout:
                    description: How long that may take. The default is 10m.
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
              size:
                description: |-
                  What is reserved on its host, and the most that it holds. It can grow, which a Machine sees
                  when it next starts.
                x-kubernetes-preserve-unknown-fields: true
            required:
            - size
            type: object
          status:
            description: Where it is, and who has it.
            nullable: true
            properties:
              awaitsData:
                description: It has no data, and must not start empty. No Machine gets it before a restore, an import or a reset.
                type: boolean
              backup:
                description: How its backups have gone.
                nullable: true
                properties:
                  error:
                    description: Why the last one failed, until another succeeds.
                    nullable: true
                    type: string
                  lastFailedAt:
                    description: When one last failed.
                    format: date-time
                    nullable: true
                    type: string
                  lastSucceededAt:
                    description: When the last good one ended.
                    format: date-time
                    nullable: true
                    type: string
                  nextAt:
                    description: When the next is due. It lies in the past while that is being taken.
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
              host:
                description: The Host that has it, and so gets every Machine that names it.
                nullable: true
                type: string
              isolation:
                description: That of its first Machine. It is a folder for containers and a disk for microVMs, so no other can have it.
                enum:
                - Container
                - MicroVM
                - null
                nullable: true
                type: string
              machine:
                description: The Machine that has it.
                nullable: true
                type: string
              missing:
                description: Its host has had its data, and no longer finds that.
                type: boolean
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              transfer:
                description: The restore, move or reset that is under way.
                nullable: true
                properties:
                  commit:
                    description: A write that sets this ends the transfer, and gives the Volume the new data.
                    type: boolean
                  filled:
                    description: The new data, once it is on its host.
                    nullable: true
                    properties:
                      uid:
                        description: What its host knows it by.
                        type: string
                      used:
                        description: About how much of the host's disk it takes up.
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - uid
                    - used
                    type: object
                  id:
                    default: ""
                    description: Tells it from any other transfer.
                    type: string
                  isolation:
                    default: Container
                    description: The isolation that the data is for.
                    enum:
                    - Container
                    - MicroVM
                    type: string
                  progress:
                    description: What it is doing, or waits for.
                    type: string
                  request:
                    default:
                      source: Backup
                    description: What was asked for, with the Host that was picked.
                    properties:
                      host:
                        description: The Host that is to have the data. With none, Hearth picks one.
                        nullable: true
                        type: string
                      id:
                        description: The ID of the backup or of the DeletedVolume.
                        type: string
                      namespaceUid:
                        description: The UID of that Volume's namespace, if that is another.
                        nullable: true
                        type: string
                      replace:
                        description: The Volume may have data now, which is to make way.
                        type: boolean
                      source:
                        default: Backup
                        description: Where the data comes from.
                        enum:
                        - Backup
                        - Move
                        - Deleted
                        - Empty
                        type: string
                      volume:
                        description: The Volume that the backup is of, if that is another.
                        nullable: true
                        type: string
                    type: object
                type: object
              transferError:
                description: Why the last of those has failed, if it has.
                nullable: true
                type: string
              used:
                description: About how much of its host's disk it takes up. It is set once the Volume has been made.
                x-kubernetes-preserve-unknown-fields: true
            type: object
        required:
        - spec
        title: Volume
        type: object
    selectableFields:
    - jsonPath: .status.host
    served: true
    storage: true
    subresources:
      status: {}
