# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicenames.hearth.dev
spec:
  group: hearth.dev
  names:
    kind: ServiceName
    plural: servicenames
    singular: servicename
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterIP
      name: Cluster-IP
      type: string
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: What the name of an App resolves to. Hearth writes it.
        properties:
          spec:
            description: Every host watches these, and so learns no more of other hosts' Machines than their addresses.
            properties:
              addresses:
                default: []
                description: Those of its ready Machines, or of some if they are many.
                items:
                  format: ipv4
                  type: string
                type: array
              clusterIP:
                description: The App's lasting address, which leads to one of those. The server sets it once there is one.
                format: ipv4
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: ServiceName
        type: object
    selectableFields:
    - jsonPath: .spec.clusterIP
    served: true
    storage: true
