# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hosts.hearth.dev
spec:
  group: hearth.dev
  names:
    categories:
    - hearth
    kind: Host
    plural: hosts
    singular: host
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.capacity.cpu
      name: CPU
      type: string
    - jsonPath: .status.capacity.memory
      name: Memory
      type: string
    - jsonPath: .status.capacity.disk
      name: Disk
      type: string
    - jsonPath: .status.vmm.name
      name: VMM
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.subnet
      name: Subnet
      priority: 1
      type: string
    - jsonPath: .status.arch
      name: Arch
      priority: 1
      type: string
    - jsonPath: .status.osImage
      name: OS
      priority: 1
      type: string
    - jsonPath: .status.version
      name: Version
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One computer that runs Machines. Its node agent registers it.
        properties:
          spec:
            description: What the cluster has decided about the Host.
            properties:
              subnet:
                description: The addresses of its Machines. The server assigns it, and it cannot change.
                nullable: true
                type: string
              unschedulable:
                description: Nothing more is placed on it. What runs there stays.
                type: boolean
            type: object
          status:
            description: What the node agent reports.
            nullable: true
            properties:
              address:
                description: Its own address.
                format: ip
                nullable: true
                type: string
              arch:
                default: ""
                description: Its processor architecture, as OCI images spell it.
                type: string
              capacity:
                default:
                  cpu: "0"
                  disk: "0"
                  memory: "0"
                description: What its Machines may reserve in all.
                properties:
                  cpu:
                    default: "0"
                    description: Processors.
                    x-kubernetes-preserve-unknown-fields: true
                  disk:
                    default: "0"
                    description: Disk space.
                    x-kubernetes-preserve-unknown-fields: true
                  memory:
                    default: "0"
                    description: Memory, such as `8Gi`.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              conditions:
                default: []
                description: "`Ready`, `Reconciling`, `Stalled` and `DiskPressure`."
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
              copiesVolumes:
                description: Whether its agent can back up, restore and move Volumes.
                type: boolean
              endpoint:
                description: Where the API server reaches its node agent.
                nullable: true
                type: string
              isolations:
                default: []
                description: The isolations that it offers.
                items:
                  enum:
                  - Container
                  - MicroVM
                  type: string
                type: array
              kernel:
                default: ""
                description: Its kernel's release.
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              os:
                default: ""
                description: Its operating system, as OCI images spell it.
                type: string
              osImage:
                default: ""
                description: Its distribution.
                type: string
              runsPods:
                description: Whether its agent runs Pods.
                type: boolean
              tunnelKey:
                description: Its public WireGuard key. With none, its traffic with other hosts is not encrypted.
                nullable: true
                type: string
              version:
                default: ""
                description: The release of Hearth that it runs.
                type: string
              vmm:
                default:
                  name: None
                description: What runs its microVMs, or why nothing does.
                properties:
                  guestKernel:
                    description: The release of the kernel that guests boot.
                    type: string
                  message:
                    description: Why it has none.
                    type: string
                  name:
                    default: None
                    description: Which one it has.
                    enum:
                    - None
                    - Checking
                    - Firecracker
                    - Qemu
                    - Emulated
                    type: string
                  platform:
                    description: "What saved memory needs to be the same on another host: the VMM, its release and, with KVM, the processor and the kernel."
                    type: string
                  version:
                    description: Its release.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: Host
        type: object
    served: true
    storage: true
    subresources:
      status: {}
