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
            description: How large it is.
            properties:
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
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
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
