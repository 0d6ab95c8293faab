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
