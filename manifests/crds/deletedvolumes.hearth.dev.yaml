# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deletedvolumes.hearth.dev
spec:
  group: hearth.dev
  names:
    kind: DeletedVolume
    plural: deletedvolumes
    singular: deletedvolume
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.volume
      name: Volume
      type: string
    - jsonPath: .spec.size
      name: Size
      type: string
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .spec.expiresAt
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The data of a deleted Volume, named by that Volume's UID. It outlasts its namespace. Deleting it erases the data.
        properties:
          spec:
            description: What the Volume was. Only `expiresAt` can change.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Its annotations.
                type: object
              backup:
                description: How it was backed up.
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
              expiresAt:
                description: When the data is erased, unless its host's disk needs the room earlier.
                format: date-time
                nullable: true
                type: string
              host:
                description: The Host that has the data.
                type: string
              isolation:
                description: The isolation that it was made for.
                enum:
                - Container
                - MicroVM
                type: string
              labels:
                additionalProperties:
                  type: string
                description: Its labels.
                type: object
              namespaceUid:
                description: The UID that its namespace had. A later namespace of that name may be someone else's.
                type: string
              size:
                description: Its size.
                x-kubernetes-preserve-unknown-fields: true
              used:
                description: About how much of its host's disk it takes up.
                x-kubernetes-preserve-unknown-fields: true
              volume:
                description: The name that the Volume had.
                type: string
              wasLost:
                description: Its data was out of reach when it was deleted. A new Volume of its name then does not start empty.
                type: boolean
            required:
            - host
            - isolation
            - namespaceUid
            - size
            - used
            - volume
            type: object
        required:
        - spec
        title: DeletedVolume
        type: object
    selectableFields:
    - jsonPath: .spec.host
    served: true
    storage: true
