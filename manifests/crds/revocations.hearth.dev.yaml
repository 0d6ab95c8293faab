# Generated from api/types by hack/generate.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: revocations.hearth.dev
spec:
  group: hearth.dev
  names:
    kind: Revocation
    plural: revocations
    singular: revocation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Certificates or join tokens that no server takes, for as long as this exists. `hearth revoke` makes one.
        properties:
          spec:
            description: What is revoked. It cannot change.
            properties:
              allJoinTokens:
                description: Every join token that was made before `issuedBefore`.
                type: boolean
              issuedBefore:
                description: The default is the moment at which this is created.
                format: date-time
                nullable: true
                type: string
              joinToken:
                description: The join token with this digest.
                nullable: true
                type: string
              key:
                description: The certificates of the public key with this digest.
                nullable: true
                type: string
              user:
                description: Every certificate that this user got before `issuedBefore`.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Revocation
        type: object
    served: true
    storage: true
